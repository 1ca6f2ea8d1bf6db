/** Reads and writes `cluster.json`, and finds the running embedded cluster of a folder. */

import { mkdir, readdir, readFile, realpath, rename, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { isRecord, parseJson } from "../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../base/errors.ts";
import { queryBlockOwner } from "./ports.ts";

const STATE_FILE = "cluster.json";
const FORMAT = 1;

/**
 * The state that is stored outside etcd. The file also marks the folder as a cluster that Cladding may purge.
 */
export interface ClusterState {
  format: number;
  portBlock?: number;
  pid?: number;
  /** Namespaces that are not tenants but take part in Secret propagation. */
  propagationNamespaces: string[];
  /**
   * The example files that have been applied. Each is applied only once, so that the user's changes are kept.
   */
  examples: string[];
}

/** What `clad local up` prints. */
export interface Summary {
  dir: string;
  kubeconfig: string;
  kubectl: string;
  router: string;
  storage: string;
  mcp: string;
  /** A file for a POSIX shell to source. */
  env: string;
  examples: string[];
  /** Notices for the user, such as features that do not work on this machine. */
  notes: string[];
}

/**
 * Returns the real, absolute path. A cluster is identified by its folder, so all spellings must compare
 * equal.
 */
export async function canonicalDir(dir: string): Promise<string> {
  return (await realpath(dir).catch(() => undefined)) ?? resolve(dir);
}

export async function readState(dir: string): Promise<ClusterState | undefined> {
  const path = join(dir, STATE_FILE);
  const text = await readFile(path, "utf8").catch(ignoreMissing);
  if (text === undefined) return undefined;
  const state = parseJson(text);
  if (isRecord(state) && state.format === FORMAT) return state as unknown as ClusterState;
  throw new UserError(
    `${path} is damaged, or was written by a later Cladding. Upgrade, or choose another --dir.`,
  );
}

export async function writeState(dir: string, state: ClusterState): Promise<void> {
  const path = join(dir, STATE_FILE);
  await writeFile(`${path}.new`, `${JSON.stringify(state, null, 2)}\n`);
  await rename(`${path}.new`, path);
}

/** Returns the folder's state, and creates the state if the folder is new or empty. */
export async function openState(dir: string): Promise<ClusterState> {
  await mkdir(dir, { recursive: true, mode: 0o700 }).catch((error: unknown) => {
    throw new UserError(`Cannot create ${dir} (${messageOf(error)}). Choose another folder with --dir.`);
  });
  const existing = await readState(dir);
  if (existing) return existing;
  if ((await readdir(dir)).length > 0) {
    throw new UserError(`${dir} holds other files. Choose an empty or new folder with --dir.`);
  }
  const state = { format: FORMAT, propagationNamespaces: [], examples: [] };
  await writeState(dir, state);
  return state;
}

/**
 * Returns the cluster that is running in `dir`, if any. `summary` is absent while it starts. The cluster's
 * port is queried, because the stored PID may now belong to another program.
 */
export async function findRunning(dir: string): Promise<{ pid: number; summary?: Summary } | undefined> {
  const { portBlock, pid } = (await readState(dir)) ?? {};
  const owner = portBlock ? await queryBlockOwner(portBlock) : undefined;
  return pid && owner?.dir === dir && owner.pid === pid
    ? { pid, summary: owner.summary as Summary | undefined }
    : undefined;
}

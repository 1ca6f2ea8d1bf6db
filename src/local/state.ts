import { mkdir, readdir, readFile, realpath, rename, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { isRecord, parseJson } from "../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../base/errors.ts";
import { askBlock } from "./ports.ts";

const STATE_FILE = "cluster.json";
const FORMAT = 1;

/** What an embedded cluster remembers outside etcd. Its presence also marks the folder as ours to purge. */
export interface State {
  format: number;
  portBlock?: number;
  pid?: number;
  /** Namespaces that are not tenants but take part in Secret propagation. */
  propagationNamespaces: string[];
  /** Example files that have been applied. Each is applied once, so that changes to its objects last. */
  examples: string[];
}

/** What `clad local up` prints. */
export interface Summary {
  dir: string;
  kubeconfig: string;
  kubectl: string;
  router: string;
  storage: string;
  /** Absent from a cluster that an earlier release is still running. */
  mcp?: string;
  /** A file for a POSIX shell to source. */
  env: string;
  examples: string[];
  /** What this machine cannot do. */
  notes: string[];
}

/** The same for every spelling of a path, since a cluster is known by its folder. */
export async function canonicalDir(dir: string): Promise<string> {
  return (await realpath(dir).catch(() => undefined)) ?? resolve(dir);
}

export async function readState(dir: string): Promise<State | undefined> {
  const path = join(dir, STATE_FILE);
  const text = await readFile(path, "utf8").catch(ignoreMissing);
  if (text === undefined) return undefined;
  const state = parseJson(text);
  if (isRecord(state) && state.format === FORMAT) return state as unknown as State;
  throw new UserError(
    `${path} is damaged, or was written by a later Cladding. Upgrade, or choose another --dir.`,
  );
}

export async function writeState(dir: string, state: State): Promise<void> {
  const path = join(dir, STATE_FILE);
  await writeFile(`${path}.new`, `${JSON.stringify(state, null, 2)}\n`);
  await rename(`${path}.new`, path);
}

export async function openState(dir: string): Promise<State> {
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

/** Asks the cluster itself: a process id in a file may be another program's by now. `summary` is absent while it starts. */
export async function findRunning(dir: string): Promise<{ pid: number; summary?: Summary } | undefined> {
  const { portBlock, pid } = (await readState(dir)) ?? {};
  const answer = portBlock ? await askBlock(portBlock) : undefined;
  return pid && answer?.dir === dir && answer.pid === pid
    ? { pid, summary: answer.summary as Summary | undefined }
    : undefined;
}

/** Runs a kubeconfig's `exec` credential plugin, such as `aws eks get-token`. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { parseJson } from "../base/data.ts";
import { errorCodeOf, messageOf, UserError } from "../base/errors.ts";
import { readLimited } from "../base/streams.ts";
import { MINUTE, SECOND } from "../base/time.ts";
import { bearer, type Credentials } from "./rest-config.ts";

export interface ExecPlugin {
  apiVersion: string;
  command: string;
  args?: string[] | null;
  env?: { name: string; value: string }[] | null;
  installHint?: string;
  interactiveMode?: "Never" | "IfAvailable" | "Always";
  provideClusterInfo?: boolean;
}

interface ExecCredential {
  status?: {
    token?: string;
    clientCertificateData?: string;
    clientKeyData?: string;
    expirationTimestamp?: string;
  };
}

/** Allows time for the user to sign in through a browser. */
const PLUGIN_DEADLINE_MS = 5 * MINUTE;

/** Returns the credentials that the plugin prints. `dir` is the kubeconfig's folder. */
export async function runExecPlugin(
  plugin: ExecPlugin,
  dir: string,
  cluster: { server: string; ca?: string },
): Promise<Credentials> {
  const interactive = plugin.interactiveMode !== "Never" && Boolean(process.stdin.isTTY);
  const about = { server: cluster.server, "certificate-authority-data": cluster.ca && btoa(cluster.ca) };
  const info = {
    apiVersion: plugin.apiVersion,
    kind: "ExecCredential",
    spec: { interactive, cluster: plugin.provideClusterInfo ? about : undefined },
  };
  const command = plugin.command.includes("/") ? resolve(dir, plugin.command) : plugin.command;
  const child = spawn(command, plugin.args ?? [], {
    stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
    timeout: PLUGIN_DEADLINE_MS,
    env: {
      ...process.env,
      ...Object.fromEntries((plugin.env ?? []).map(({ name, value }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify(info),
    },
  });

  const subject = `The kubeconfig's credential plugin "${plugin.command}"`;
  const [output] = await Promise.all([readLimited(child.stdout), once(child, "close")]).catch(
    (error: unknown) => {
      if (errorCodeOf(error) !== "ENOENT")
        throw new UserError(`${subject} cannot be run: ${messageOf(error)}`);
      throw new UserError(`${subject} is not installed. ${plugin.installHint ?? "Put it on PATH."}`);
    },
  );
  const status = (parseJson(output) as ExecCredential | undefined)?.status;
  if (child.exitCode !== 0 || !(status?.token || status?.clientKeyData)) {
    throw new UserError(
      `${subject} gave no credentials. Run it by hand to see why; you may need to sign in.`,
    );
  }
  return {
    headers: bearer(status.token),
    cert: status.clientCertificateData,
    key: status.clientKeyData,
    expiresAt: status.expirationTimestamp ? Date.parse(status.expirationTimestamp) - 10 * SECOND : undefined,
  };
}

/** Holds the global options of a command, and its connection to the cluster. */

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { isDnsLabel } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { CliTransport } from "../../kube/cli-transport.ts";
import { KubeClient } from "../../kube/client.ts";
import { inCluster, type RestConfig } from "../../kube/rest-config.ts";
import { defaultClusterDir } from "../../local/paths.ts";

export interface GlobalOptions {
  namespace?: string;
  kubeContext?: string;
}

export interface Connection {
  kube: KubeClient;
  /** The namespace that the command's objects are in. */
  namespace: string;
}

/** One run of a command. It connects only when the command needs a cluster. */
export class Session {
  readonly options: GlobalOptions;
  #cluster?: RestConfig;
  #connection?: Connection;

  constructor(options: GlobalOptions) {
    this.options = options;
  }

  /** The namespace from `-n` or FISSION_DEFAULT_NAMESPACE, if any. This does not read the kubeconfig. */
  get givenNamespace(): string | undefined {
    const given = this.options.namespace || process.env.FISSION_DEFAULT_NAMESPACE;
    return given ? checkedName(given, "namespace") : undefined;
  }

  /** Returns the address of the cluster that `connect` uses. */
  async cluster(): Promise<RestConfig> {
    return (this.#cluster ??= await findCluster(this.options.kubeContext));
  }

  async connect(): Promise<Connection> {
    if (this.#connection) return this.#connection;
    const cluster = await this.cluster();
    const namespace = this.givenNamespace ?? checkedName(cluster.namespace, "namespace");
    return (this.#connection = {
      kube: new KubeClient(new CliTransport(cluster)),
      namespace,
    });
  }

  close(): void {
    this.#connection?.kube.close();
  }
}

/**
 * Returns `name` if it is a valid DNS label, and throws otherwise. `what` describes the name in the error.
 */
export function checkedName(name: string, what: string): string {
  if (isDnsLabel(name)) return name;
  throw new UserError(
    `${JSON.stringify(name)} is not a valid ${what}. Use at most 63 lower-case letters, digits and inner dashes.`,
  );
}

/**
 * Returns the kubeconfig files that kubectl would read, or the embedded cluster's if the user has no other. A user
 * with neither a kubeconfig nor a pod's ServiceAccount is not `isConfigured`.
 */
export function kubeconfigPaths(): { paths: string[]; isConfigured: boolean } {
  const named = (process.env.KUBECONFIG ?? "").split(delimiter).filter(Boolean);
  const own = join(homedir(), ".kube", "config");
  const embedded = join(defaultClusterDir(), "kubeconfig");
  if (named.length > 0) return { paths: named, isConfigured: true };
  if (existsSync(own)) return { paths: [own], isConfigured: true };
  if (inCluster()) return { paths: [], isConfigured: true };
  return { paths: [existsSync(embedded) ? embedded : own], isConfigured: false };
}

async function findCluster(context: string | undefined): Promise<RestConfig> {
  const { paths } = kubeconfigPaths();
  const inClusterConfig = paths.length === 0 ? inCluster() : undefined;
  return inClusterConfig ?? (await import("../../kube/kubeconfig.ts")).loadKubeconfig(paths, context);
}

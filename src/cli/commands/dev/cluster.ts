/**
 * Finds the cluster that `clad dev` deploys to. It starts the embedded cluster if the user has no other, and
 * only there it creates a missing tenant or Environment.
 */

import { dirname } from "node:path";
import { Environments } from "../../../api/kinds.ts";
import { RUNTIME_NAMES } from "../../../api/runtimes.ts";
import { UserError } from "../../../base/errors.ts";
import { shellQuote } from "../../../base/shell.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { LOOPBACK } from "../../../kube/address-resolver.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { defaultClusterDir } from "../../../local/paths.ts";
import { fixedPortsOf } from "../../../local/ports.ts";
import { canonicalDir, findRunning, readState, type Summary } from "../../../local/state.ts";
import { kubeconfigPaths, type Connection, type Session } from "../../framework/context.ts";
import { terminalProgress } from "../../output/progress.ts";
import { print } from "../../output/terminal.ts";
import { createObject } from "../../resources/crud.ts";
import { tenantsNaming } from "../../resources/tenants.ts";
import { startDetached } from "../local/detach.ts";
import { downCommand } from "../local/index.ts";
import { saveTenant, waitForTenant } from "../tenant/save.ts";

export class DevCluster {
  readonly connection: Connection;
  readonly #name: string;
  readonly #embedded: Summary | undefined;
  readonly #namespaces = new Set<string>();

  private constructor(connection: Connection, name: string, embedded: Summary | undefined) {
    this.connection = connection;
    this.#name = name;
    this.#embedded = embedded;
  }

  static async open(session: Session): Promise<DevCluster> {
    const running = session.options.kubeContext ? undefined : await startIfOnlyCluster();
    const { server, context } = await session.cluster();
    const embedded = await embeddedClusterAt(server);
    const name = embedded
      ? "the embedded cluster"
      : `${context ? `context ${context}` : "the cluster"} (${new URL(server).origin})`;
    if (running)
      print(
        [
          `The embedded cluster is running. To use it with clad and kubectl in another terminal, run:`,
          `  source ${shellQuote(running.env)}`,
          "Its functions run as processes of your user: this cluster does not isolate code.",
          ...running.notes,
        ].join("\n"),
      );
    return new DevCluster(await session.connect(), name, embedded);
  }

  /** Names a namespace before the first write to it. On the embedded cluster, it also makes it a tenant. */
  async enter(namespace: string): Promise<void> {
    if (this.#namespaces.has(namespace)) return;
    print(`Deploying to namespace ${namespace} of ${this.#name}. Press Ctrl-C to stop.`);
    const connection = { kube: this.connection.kube, namespace };
    // A member of a tenant may not list tenants, and cannot create one either.
    const tenants = this.#embedded && (await tenantsNaming(connection).catch(ignoreStatus(403)));
    if (tenants?.length === 0) {
      await waitForTenant(connection, await saveTenant(connection, { namespace }, print));
      print(`Tenant "${namespace}" created`);
    }
    this.#namespaces.add(namespace);
  }

  /**
   * Throws unless the Environment exists. On the embedded cluster, it creates one that has the name of a built-in
   * runtime.
   */
  async requireEnvironment(name: string): Promise<void> {
    const { kube, namespace } = this.connection;
    if (await kube.get(Environments, { namespace, name })) return;
    const runtime = RUNTIME_NAMES.find((each) => each === name);
    if (!runtime || !this.#embedded) {
      const fix = `clad env create -n ${namespace} --name ${shellQuote(name)} --runtime ${runtime ?? RUNTIME_NAMES.join("|")}`;
      throw new UserError(`Environment "${name}" does not exist in ${namespace}. Run "${fix}".`);
    }
    const spec = { version: 3, runtime: { name: runtime }, poolsize: 3 };
    await createObject(this.connection, Environments, { metadata: { namespace, name }, spec });
  }

  printHowToStop(): void {
    if (this.#embedded)
      print(`The embedded cluster keeps running. Stop it with "${downCommand(this.#embedded.dir)}".`);
  }
}

/**
 * Returns the running cluster of the default folder, if the user has no kubeconfig but that cluster's. It starts
 * the cluster if necessary.
 */
async function startIfOnlyCluster(): Promise<Summary | undefined> {
  const { paths, isConfigured } = kubeconfigPaths();
  const dir = await canonicalDir(defaultClusterDir());
  const isNamed = paths.length === 1 && (await canonicalDir(dirname(paths[0] ?? ""))) === dir;
  if (isConfigured && !isNamed) return undefined;

  const hasSettled = async () => {
    const running = await findRunning(dir);
    return !running || running.summary !== undefined;
  };
  await poll(hasSettled, { timeoutMs: 5 * MINUTE, everyMs: 200 });
  const summary = (await findRunning(dir))?.summary;
  if (summary) return summary;
  print(
    `${isConfigured ? "The embedded cluster has stopped" : "There is no kubeconfig"}, so clad starts the embedded cluster.`,
  );
  return startDetached(terminalProgress(), ["local", "up", "--empty"]);
}

/**
 * Returns the embedded cluster whose API server is `server`, if any. The location of the kubeconfig is not
 * enough, because other tools add their clusters to the file that KUBECONFIG names.
 */
async function embeddedClusterAt(server: string): Promise<Summary | undefined> {
  for (const path of kubeconfigPaths().paths) {
    const dir = await canonicalDir(dirname(path));
    const { portBlock } = (await readState(dir).catch(() => undefined)) ?? {};
    if (portBlock && server === `https://${LOOPBACK}:${fixedPortsOf(portBlock).apiServer}`)
      return (await findRunning(dir))?.summary;
  }
  return undefined;
}

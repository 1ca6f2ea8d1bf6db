/** Runs `clad dev`: it deploys a project after every save, and shows its functions' addresses and logs. */

import { Functions } from "../../../api/kinds.ts";
import { onAbort, poll, SECOND, terminationSignal } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { findCondition } from "../../../kube/conditions.ts";
import type { Ref } from "../../../kube/objects.ts";
import type { Session } from "../../framework/context.ts";
import { print } from "../../output/terminal.ts";
import { DevMarks } from "../../versions/dev-marks.ts";
import { redeployOnChange } from "../../watch/redeploy.ts";
import { Addresses } from "./addresses.ts";
import { DevCluster } from "./cluster.ts";
import type { DevFlags } from "./flags.ts";
import { LogStreams } from "./log-streams.ts";
import { openProject } from "./project.ts";

export async function runDev(flags: DevFlags, session: Session): Promise<void> {
  const project = await openProject(flags, session);
  const cluster = await DevCluster.open(session);
  await project.prepare(cluster);

  const stop = terminationSignal();
  // The first Ctrl-C lets an upload or a write finish, and the second does not.
  onAbort(stop, () => process.once("SIGINT", () => process.exit(130)));
  const { kube } = cluster.connection;
  const logs = new LogStreams(kube, stop);
  const addresses = new Addresses(kube, flags.port, stop);
  let functions: Ref[] = [];
  const marks = new DevMarks(kube);
  const onFunctions = (latest: Ref[]) => {
    logs.follow((functions = latest));
    return marks.renew(latest);
  };

  await redeployOnChange(
    {
      files: project.files,
      async deploy(signal) {
        const startedAt = performance.now();
        logs.repeats.onDeploy();
        await project.deploy(cluster, { signal, onFunctions });
        const seconds = (performance.now() - startedAt) / SECOND;
        await addresses.printIfChanged(functions);
        print(`Ready in ${seconds.toFixed(2)} s. Watching for changes.`);
      },
      async afterFailure(signal) {
        logs.repeats.onFailure();
        await addresses.printIfChanged(functions);
        print("Watching for changes.");
        return waitForRecovery(kube, functions, signal);
      },
    },
    stop,
  );
  await marks.removeAll();
  if (functions.length > 0) print(`\n${project.whatStays(cluster)}`);
  cluster.printHowToStop();
}

/**
 * Returns true when a function that is not ready becomes ready, and false if none is failing. The cause of a
 * failure can be outside the files, such as a missing Secret.
 */
async function waitForRecovery(kube: KubeClient, functions: Ref[], signal: AbortSignal): Promise<boolean> {
  const withStatus = async (refs: Ref[], status: string) => {
    const found = await Promise.all(refs.map((ref) => kube.get(Functions, ref).catch(() => undefined)));
    return refs.filter((_, i) => findCondition(found[i], "Ready")?.status === status);
  };
  const failing = await withStatus(functions, "False");
  if (failing.length === 0) return false;
  const hasRecovered = async () => (await withStatus(failing, "True")).length > 0;
  return Boolean(await poll(hasRecovered, { timeoutMs: Infinity, everyMs: SECOND, signal }));
}

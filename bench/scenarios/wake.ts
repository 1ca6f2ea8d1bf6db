/** Measures the first call to a tenant that has no pods, beside the start of a bare pod with the same image. */

import { Port } from "../../src/api/names.ts";
import { RUNTIME_VARIABLE, RuntimeCommand } from "../../src/api/runtimes.ts";
import { isListening } from "../../src/base/http-client.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { Pods } from "../../src/kube/kinds.ts";
import { TENANT, type Platform } from "../node/platform.ts";
import { CLADDING, type Scenario } from "../node/scenario.ts";
import { timed } from "../report.ts";

const [FIRST_CALL, BARE_POD] = ["ms until the first response", "a bare pod"];

/** A caller learns the pod's address from its status, and can then connect once the runtime listens. */
async function startBarePod({ cluster: { kube } }: Platform): Promise<number> {
  const metadata = { namespace: TENANT, name: "bare" };
  const container = {
    name: "runtime",
    image: "localhost/cladding:e2e",
    command: [RuntimeCommand.runtime],
    env: [{ name: RUNTIME_VARIABLE, value: "node" }],
  };
  const isUp = async () => {
    const ip = (await kube.get(Pods, metadata))?.status?.podIP;
    return ip && isListening(`http://${ip}:${Port.runtime}`);
  };
  const ms = await timed(async () => {
    await kube.create(Pods, {
      metadata,
      spec: { containers: [container], automountServiceAccountToken: false },
    });
    if (!(await poll(isUp, { timeoutMs: MINUTE, everyMs: 25 })))
      throw new Error("the bare pod did not start");
  });
  await kube.delete(Pods, metadata, { gracePeriodSeconds: 1 });
  return ms;
}

export const wake: Scenario = {
  summary: "the first call to a tenant whose pool is asleep, compared with the start of a bare pod",
  groups: [[CLADDING]],
  rounds: 9,
  targets: [{ measure: FIRST_CALL, of: CLADDING.name, to: BARE_POD, atMost: 1.2 }],
  async prepare(platform) {
    await platform.ownEnvironment({ poolsize: 3, idletimeout: 3 });
    const path = await platform.deploy({ namespace: TENANT, name: "rare" }, { idletimeout: 1 });
    const untilEmpty = async () => {
      await poll(async () => (await platform.cluster.pods(TENANT)).length === 0, {
        timeoutMs: MINUTE,
        everyMs: 500,
      });
      // The kubelet looks at its containers once a second, so the phase of that second must vary.
      await sleepOrAbort(Math.random() * SECOND);
    };
    return {
      async round() {
        await untilEmpty();
        const bare = await startBarePod(platform);
        // By then the router and the executor have closed the tenant's watches.
        await sleepOrAbort(25 * SECOND);
        await untilEmpty();
        return [
          platform.sample(FIRST_CALL, bare, BARE_POD),
          platform.sample(FIRST_CALL, await timed(() => platform.call(path))),
        ];
      },
    };
  },
};

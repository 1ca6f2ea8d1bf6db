/** Measures the load that many tenants put on the API server, and the time to add one more. */

import {
  linkedAbortController,
  MINUTE,
  SECOND,
  sleepOrAbort,
  withDeadline,
  whenAborted,
} from "../../src/base/time.ts";
import { eventually } from "../../test/support/eventually.ts";
import { inParallel, range } from "../../test/support/load.ts";
import { apiServerCount } from "../../test/support/observe.ts";
import type { PlatformConfig } from "../node/types.ts";
import { CLADDING_DYNAMIC, FISSION, FISSION_DYNAMIC, type Scenario } from "../node/scenario.ts";
import { Onboarding } from "../onboarding.ts";
import { timed } from "../report.ts";

const NAMES = range(0, 250).map((i) => `tenant-${i}`);
const ACTIVE = NAMES.filter((_, i) => i % 10 === 0);

/**
 * How long requests are counted. Both platforms renew every watch within this time, so the count includes all
 * renewals.
 */
const COUNTED_MINUTES = 10;

/**
 * Counts only the platform's requests, because Kubernetes' own components on this node use the
 * administrator's certificate.
 */
const REQUESTS = /^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="service-accounts"/;

const FISSION_STATIC: PlatformConfig = {
  ...FISSION,
  name: "Fission static",
  values: { additionalFissionNamespaces: NAMES },
};

const READY = "ms until a new tenant is Ready";
const WATCHES = "watches";
const IDLE_REQUESTS = "API requests per idle minute";

export const tenants: Scenario = {
  summary: `the API server load of ${NAMES.length} tenants, and the time to add one more, compared with direct writes`,
  groups: [[CLADDING_DYNAMIC, FISSION_DYNAMIC, FISSION_STATIC]],
  rounds: 9,
  targets: [
    { measure: READY, of: CLADDING_DYNAMIC.name, to: FISSION_DYNAMIC.name, atMost: 1 },
    ...[WATCHES, IDLE_REQUESTS].map((measure) => ({
      measure,
      of: CLADDING_DYNAMIC.name,
      to: FISSION_STATIC.name,
      atMost: 0.25,
    })),
  ],
  async prepare(platform) {
    const isDynamic = platform.config.name !== FISSION_STATIC.name;
    const onboarding = new Onboarding(platform.cluster.kube, linkedAbortController().signal);
    const onboard = (name: string) =>
      withDeadline(5 * MINUTE, undefined, (signal) =>
        Promise.race([
          onboarding.throughController(name),
          whenAborted(signal).then(() => signal.throwIfAborted()),
        ]),
      );
    if (platform.isCladding) await onboarding.prepare();
    if (isDynamic) await inParallel(NAMES, 8, onboard);
    await inParallel(ACTIVE, 4, async (namespace) => {
      await platform.environment(1, namespace);
      await platform.deploy({ namespace, name: "hello" });
    });
    await inParallel(ACTIVE, 4, (namespace) =>
      eventually(() => platform.cluster.warmPods(namespace, "node", 1)),
    );

    let round = 0;
    const timeOf = (work: () => Promise<void>) => sleepOrAbort(SECOND).then(() => timed(work));
    return {
      async round() {
        if (!isDynamic) return [];
        const samples = [platform.sample(READY, await timeOf(() => onboard(`late-${++round}`)))];
        if (platform.isCladding)
          samples.push(
            platform.sample(READY, await timeOf(() => onboarding.direct(`direct-${round}`)), "direct writes"),
          );
        return samples;
      },
      async finish() {
        const before = await apiServerCount(platform.cluster, REQUESTS);
        await sleepOrAbort(COUNTED_MINUTES * MINUTE);
        const requests = (await apiServerCount(platform.cluster, REQUESTS)) - before;
        return [
          platform.sample(WATCHES, await platform.watches()),
          platform.sample(IDLE_REQUESTS, requests / COUNTED_MINUTES),
        ];
      },
    };
  },
};

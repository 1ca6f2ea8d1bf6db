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
import type { Entrant } from "../node/entrant.ts";
import { CLADDING, FISSION, type Contest } from "../node/scenario.ts";
import { Onboarding } from "../onboarding.ts";
import { timed } from "../report.ts";

const NAMES = range(0, 250).map((i) => `tenant-${i}`);
const ACTIVE = NAMES.filter((_, i) => i % 10 === 0);

/** Both platforms renew each watch within this time, so a shorter one would miss some. */
const COUNTED_MINUTES = 10;

/** Kubernetes' own parts use the administrator's certificate on our node, so these are the platform's alone. */
const REQUESTS = /^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="service-accounts"/;

const dynamic = { tenancy: { mode: "dynamic" } };
const OURS: Entrant = { ...CLADDING, name: "Cladding dynamic", values: dynamic };
const DYNAMIC: Entrant = { ...FISSION, name: "Fission dynamic", values: dynamic };
const STATIC: Entrant = {
  ...FISSION,
  name: "Fission static",
  values: { additionalFissionNamespaces: NAMES },
};

const READY = "ms until one more is Ready";
const WATCHES = "watches";
const SETTLED = "API requests in a settled minute";

export const tenants: Contest = {
  summary: `what ${NAMES.length} tenants cost the API server, and the time for one more, beside the same writes sent directly`,
  heats: [[OURS, DYNAMIC, STATIC]],
  rounds: 9,
  targets: [
    { measure: READY, of: OURS.name, to: DYNAMIC.name, atMost: 1 },
    ...[WATCHES, SETTLED].map((measure) => ({ measure, of: OURS.name, to: STATIC.name, atMost: 0.25 })),
  ],
  async prepare(side) {
    const isDynamic = side.entrant.name !== STATIC.name;
    const onboarding = new Onboarding(side.cluster.kube, linkedAbortController().signal);
    const onboard = (name: string) =>
      withDeadline(5 * MINUTE, undefined, (signal) =>
        Promise.race([
          onboarding.throughController(name),
          whenAborted(signal).then(() => signal.throwIfAborted()),
        ]),
      );
    if (side.isOurs) await onboarding.prepare();
    if (isDynamic) await inParallel(NAMES, 8, onboard);
    await inParallel(ACTIVE, 4, async (namespace) => {
      await side.environment(1, namespace);
      await side.deploy({ namespace, name: "hello" });
    });
    await inParallel(ACTIVE, 4, (namespace) => eventually(() => side.cluster.warmPods(namespace, "node", 1)));

    let round = 0;
    const timeOf = (work: () => Promise<void>) => sleepOrAbort(SECOND).then(() => timed(work));
    return {
      async round() {
        if (!isDynamic) return [];
        const samples = [side.sample(READY, await timeOf(() => onboard(`late-${++round}`)))];
        if (side.isOurs)
          samples.push(
            side.sample(READY, await timeOf(() => onboarding.direct(`direct-${round}`)), "direct writes"),
          );
        return samples;
      },
      async finish() {
        const before = await apiServerCount(side.cluster, REQUESTS);
        await sleepOrAbort(COUNTED_MINUTES * MINUTE);
        const requests = (await apiServerCount(side.cluster, REQUESTS)) - before;
        return [side.sample(WATCHES, await side.watches()), side.sample(SETTLED, requests / COUNTED_MINUTES)];
      },
    };
  },
};

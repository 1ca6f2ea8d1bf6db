/** Measures the first call of a function when the pool is full. */

import { randomBytes } from "node:crypto";
import type { Archive, Fn } from "../../src/api/kinds.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { fromZip, zipOf } from "../../test/e2e/takeover/objects.ts";
import { minimalClient, runtimeAlone } from "../node/cold-baselines.ts";
import { againstFission, CLADDING, FISSION, type Scenario } from "../node/scenario.ts";
import { CODE, TENANT } from "../node/platform.ts";
import { timed } from "../report.ts";

const LITERAL = "ms, literal code";
const ARCHIVE = "ms, 5 MB archive and a Secret";
const MINIMAL_CLIENT = "a minimal client";
const POOL = 3;

export const cold: Scenario = {
  summary:
    "the first call of a function with a warm pool, compared with the runtime alone and a minimal client",
  groups: [[CLADDING, FISSION]],
  rounds: 20,
  targets: [LITERAL, ARCHIVE].flatMap((measure) => [
    ...[0.5, 0.95].map((share) => againstFission(measure, { share, atMost: 0.4 })),
    againstFission(measure, { of: MINIMAL_CLIENT }),
  ]),
  async prepare(platform) {
    await platform.environment(POOL);
    const secret = { namespace: TENANT, name: "db" };
    await platform.cluster.kube.create(Secrets, { metadata: secret, stringData: { password: "sesame" } });
    const archive = await platform.store(await zipOf(CODE, randomBytes(5e6)));

    const firstCall = async (name: string, spec?: Partial<Fn["spec"]>, code?: Archive) => {
      const path = await platform.deploy({ namespace: TENANT, name }, spec, code);
      await platform.waitUntilSettled(POOL);
      return timed(() => platform.call(path));
    };
    let round = 0;
    return {
      async round() {
        const [literal, stored] = [`literal-${++round}`, `stored-${round}`];
        const spec = { ...fromZip({ namespace: TENANT, name: stored }), secrets: [secret] };
        const samples = [
          platform.sample(LITERAL, await firstCall(literal)),
          platform.sample(ARCHIVE, await firstCall(stored, spec, archive)),
        ];
        if (platform.isCladding)
          samples.push(
            platform.sample(LITERAL, await runtimeAlone(platform, POOL), "the runtime alone"),
            platform.sample(LITERAL, await minimalClient(platform, POOL, literal), MINIMAL_CLIENT),
            platform.sample(ARCHIVE, await minimalClient(platform, POOL, stored), MINIMAL_CLIENT),
          );
        await platform.remove([literal, stored]);
        await platform.waitUntilSettled(POOL);
        return samples;
      },
    };
  },
};

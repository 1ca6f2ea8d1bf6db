import { randomBytes } from "node:crypto";
import type { Archive, Fn } from "../../src/api/kinds.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { fromZip, zipOf } from "../../test/e2e/takeover/objects.ts";
import { bareSteps, runtimeAlone } from "../node/cold-baselines.ts";
import { againstFission, CLADDING, FISSION, type Contest } from "../node/scenario.ts";
import { CODE, TENANT } from "../node/platform.ts";
import { timed } from "../report.ts";

const LITERAL = "ms, literal code";
const ARCHIVE = "ms, 5 MB archive and a Secret";
const BARE = "the bare steps";
const POOL = 3;

export const cold: Contest = {
  summary:
    "the first call of a function with a warm pool, beside the runtime's own load time and the bare steps",
  heats: [[CLADDING, FISSION]],
  rounds: 20,
  targets: [LITERAL, ARCHIVE].flatMap((measure) => [
    ...[0.5, 0.95].map((share) => againstFission(measure, { share, atMost: 0.4 })),
    againstFission(measure, { of: BARE }),
  ]),
  async prepare(side) {
    await side.environment(POOL);
    const secret = { namespace: TENANT, name: "db" };
    await side.cluster.kube.create(Secrets, { metadata: secret, stringData: { password: "sesame" } });
    const archive = await side.store(await zipOf(CODE, randomBytes(5e6)));

    const firstCall = async (name: string, spec?: Partial<Fn["spec"]>, code?: Archive) => {
      const path = await side.deploy({ namespace: TENANT, name }, spec, code);
      await side.settled(POOL);
      return timed(() => side.call(path));
    };
    let round = 0;
    return {
      async round() {
        const [literal, stored] = [`literal-${++round}`, `stored-${round}`];
        const spec = { ...fromZip({ namespace: TENANT, name: stored }), secrets: [secret] };
        const samples = [
          side.sample(LITERAL, await firstCall(literal)),
          side.sample(ARCHIVE, await firstCall(stored, spec, archive)),
        ];
        if (side.isOurs)
          samples.push(
            side.sample(LITERAL, await runtimeAlone(side, POOL), "the runtime"),
            side.sample(LITERAL, await bareSteps(side, POOL, literal), BARE),
            side.sample(ARCHIVE, await bareSteps(side, POOL, stored), BARE),
          );
        await side.remove([literal, stored]);
        await side.settled(POOL);
        return samples;
      },
    };
  },
};

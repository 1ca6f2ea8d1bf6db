import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import type { Archive, Fn } from "../../src/api/kinds.ts";
import { Port } from "../../src/api/names.ts";
import { Pods, Secrets } from "../../src/kube/kinds.ts";
import { refOf } from "../../src/kube/objects.ts";
import { fromZip, zipOf } from "../../test/e2e/takeover/objects.ts";
import { request } from "../../test/support/load.ts";
import { againstFission, CLADDING, FISSION, type Contest } from "../node/contest.ts";
import { CODE, TENANT, type Side } from "../node/side.ts";
import { timed } from "../report.ts";

const LITERAL = "ms, literal code";
const ARCHIVE = "ms, 5 MB archive and a Secret";
const POOL = 3;

/** What no platform can save: a waiting runtime loads code that is already in place, and answers once. */
async function runtimeAlone(side: Side): Promise<number> {
  const [pod] = await side.settled(POOL);
  if (!pod) throw new Error("the pool is empty");
  const origin = `http://${pod.status?.podIP}:${Port.runtime}`;
  writeFileSync(
    `/var/lib/kubelet/pods/${pod.metadata.uid}/volumes/kubernetes.io~empty-dir/userfunc/user`,
    CODE,
  );
  const elapsed = await timed(async () => {
    await request(origin, "/specialize", { method: "POST" });
    await side.call("/", origin);
  });
  await side.cluster.kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 1 });
  return elapsed;
}

export const cold: Contest = {
  summary: "the first call of a function with a warm pool, beside the runtime's own load time",
  heats: [[CLADDING, FISSION]],
  rounds: 20,
  targets: [LITERAL, ARCHIVE].flatMap((measure) =>
    [0.5, 0.95].map((share) => againstFission(measure, { share, atMost: 0.4 })),
  ),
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
        if (side.isOurs) samples.push(side.sample(LITERAL, await runtimeAlone(side), "the runtime"));
        await side.remove([literal, stored]);
        await side.settled(POOL);
        return samples;
      },
    };
  },
};

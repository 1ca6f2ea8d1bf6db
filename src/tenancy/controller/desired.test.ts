import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import { expect, test } from "vitest";
import { manifest, ResourceQuotas } from "../../kube/kinds.ts";
import { provisioningSteps } from "./desired.ts";
import { isAsWanted } from "./apply.ts";

const site = { functionNamespace: "pods", builderNamespace: "pods", away: ["pods"] };
const objectsOf = (kind: string) =>
  provisioningSteps({ spec: { namespace: "a" } }, site, {
    controlPlane: "cp",
    networkPolicy: true,
    keys: undefined,
    defaults: { resourceQuota: { hard: { pods: "1" } } },
  })
    .flatMap(({ objects }) => objects)
    .filter((object) => object.kind === kind);

test("wherever the tenant has pods, each peer of its policy is one of our pods in our namespace", () => {
  const policies = objectsOf("NetworkPolicy") as NetworkPolicy[];
  const ours = (svc: string) => ({
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "cp" } },
    podSelector: { matchLabels: { svc } },
  });
  expect(policies.map(({ metadata }) => metadata!.namespace)).toEqual(["a", "pods"]);
  for (const { spec } of policies)
    expect(spec!.ingress!.map(({ from }) => from)).toEqual([
      [ours("router")],
      [ours("executor")],
      [ours("buildermgr")],
      [ours("tenantcontroller")],
    ]);
});

test("a quota goes only where the pods run, and is not rewritten for how the API server spells it", () => {
  expect(objectsOf("ResourceQuota").map(({ metadata }) => metadata!.namespace)).toEqual(["pods"]);
  const quota = (cpu: string) => manifest(ResourceQuotas, { spec: { hard: { cpu } } });
  expect([isAsWanted(quota("1500m"), quota("1.5")), isAsWanted(quota("2"), quota("1.5"))]).toEqual([
    true,
    false,
  ]);
});

import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import { expect, test } from "vitest";
import { manifest, ResourceQuotas } from "../../kube/kinds.ts";
import { provisioningSteps } from "./desired.ts";
import { isProvisionedAsDesired } from "./apply.ts";
import type { ResolvedPlacement } from "./placement.ts";

const placement: ResolvedPlacement = {
  functionNamespace: "pods",
  builderNamespace: "pods",
  workloadNamespaces: ["pods"],
};
const objectsOf = (kind: string) =>
  provisioningSteps({ spec: { namespace: "a" } }, placement, {
    controlPlane: "cp",
    networkPolicy: true,
    keys: undefined,
    defaults: { resourceQuota: { hard: { pods: "1" } } },
  })
    .flatMap(({ objects }) => objects)
    .filter((object) => object.kind === kind);

test("wherever the tenant has pods, each peer of its NetworkPolicy is a component in the control plane", () => {
  const policies = objectsOf("NetworkPolicy") as NetworkPolicy[];
  const componentPeer = (svc: string) => ({
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "cp" } },
    podSelector: { matchLabels: { svc } },
  });
  expect(policies.map(({ metadata }) => metadata!.namespace)).toEqual(["a", "pods"]);
  for (const { spec } of policies)
    expect(spec!.ingress!.map(({ from }) => from)).toEqual([
      [componentPeer("router")],
      [componentPeer("executor")],
      [componentPeer("buildermgr")],
      [componentPeer("tenantcontroller")],
    ]);
});

test("a quota goes only where the pods run, and is not rewritten when the API server normalizes its quantities", () => {
  expect(objectsOf("ResourceQuota").map(({ metadata }) => metadata!.namespace)).toEqual(["pods"]);
  const quota = (cpu: string) => manifest(ResourceQuotas, { spec: { hard: { cpu } } });
  expect([
    isProvisionedAsDesired(quota("1500m"), quota("1.5")),
    isProvisionedAsDesired(quota("2"), quota("1.5")),
  ]).toEqual([true, false]);
});

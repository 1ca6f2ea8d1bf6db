import type { NetworkPolicy, NetworkPolicySpec } from "kubernetes-types/networking/v1.js";
import { expect, test } from "vitest";
import { snapshotWith, stored } from "../../../test/support/audit.ts";
import { networkPolicyStep } from "../../tenancy/controller/network-policy.ts";
import { tenantNetworkFindings } from "./network.ts";
import { blockOverlaps } from "./policy-rules.ts";
import { groupByNamespace } from "./namespaced-list.ts";

const egress = { blockedRanges: ["192.0.2.0/24", "2001:db8::1/128"], openPorts: [6443] };

const [made] = networkPolicyStep(
  { spec: { namespace: "a" } },
  { functionNamespace: "a", builderNamespace: "a", workloadNamespaces: [] },
  { controlPlane: "cladding", networkPolicy: true, egress, keys: undefined, defaults: {} },
).objects as NetworkPolicy[];

const pods = groupByNamespace([
  stored("a", "own", { status: { podIPs: [{ ip: "10.1.0.1" }] } }, { executorType: "poolmgr", team: "a" }),
  stored("b", "other", { status: { podIPs: [{ ip: "10.2.0.1" }] } }, { executorType: "poolmgr" }),
]);

function findingsWith(extra: Partial<NetworkPolicySpec> | undefined, ours: Partial<NetworkPolicySpec> = {}) {
  const policyTypes = [extra?.egress ? "Egress" : "Ingress"];
  const networkPolicies = groupByNamespace<NetworkPolicy>([
    stored("a", "cladding-functions", { spec: { ...made!.spec!, ...ours } }),
    ...(extra ? [stored("a", "extra", { spec: { podSelector: {}, policyTypes, ...extra } })] : []),
  ]);
  const snapshot = snapshotWith(["a", "b"], { networkPolicies, pods });
  return tenantNetworkFindings(snapshot.audited[0]!, egress, snapshot).map(
    ({ level, check }) => `${level} ${check}`,
  );
}

const named = (name: string) => ({
  namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": name } },
});
const from = (...peers: object[]) => ({ ingress: [{ from: peers }] });
const [OPEN, NOTED, METADATA] = [
  "breach function-network",
  "notice function-network",
  "breach metadata-service",
];

test.each<[Partial<NetworkPolicySpec> | undefined, ...string[]]>([
  [undefined],
  [{}],
  [{ ingress: [{}] }, OPEN],
  [{ ingress: [{}], policyTypes: ["Egress"] }],
  [{ ingress: [{ ports: [{ port: 8888 }] }] }, OPEN],
  [from({ namespaceSelector: {}, podSelector: { matchLabels: { app: "trusted" } } }), OPEN],
  [from(named("b")), OPEN],
  [from(named("monitoring")), NOTED],
  [from(named("a"), { podSelector: {} }), NOTED],
  [from({ ipBlock: { cidr: "0.0.0.0/0" } }), OPEN],
  [from({ ipBlock: { cidr: "10.0.0.0/8" } }), OPEN],
  [from({ ipBlock: { cidr: "10.0.0.0/8", except: ["10.2.0.0/16"] } }), NOTED],
  [{ ingress: [{}], podSelector: { matchLabels: { app: "database" } } }],
  [{ ingress: [{}], podSelector: { matchExpressions: [{ key: "executorType", operator: "DoesNotExist" }] } }],
  [{ ingress: [{}], podSelector: { matchLabels: { functionName: "not-running" } } }, OPEN],
  [{ ingress: [{}], podSelector: { matchLabels: { team: "a" } } }, OPEN],
  [{ egress: [{}] }, METADATA],
  [{ egress: [{ to: [{ ipBlock: { cidr: "192.0.2.7/32" } }], ports: [{ port: 8080 }] }] }, METADATA],
  [{ egress: [{ to: [{ ipBlock: { cidr: "::/0" } }] }] }, METADATA],
  [{ egress: [{ ports: [{ port: 53, endPort: 79 }] }] }, METADATA],
  [{ egress: [{ ports: [{ port: 53, protocol: "UDP" }] }, { to: [{ ipBlock: { cidr: "10.0.0.0/8" } }] }] }],
])("next to Cladding's policy, %j gives %s", (extra, ...expected) =>
  expect(findingsWith(extra)).toEqual(expected),
);

test.each<[Partial<NetworkPolicySpec>, string]>([
  [{ podSelector: { matchLabels: { executorType: "poolmgr" } } }, OPEN],
  [{ policyTypes: ["Egress"] }, OPEN],
  [from(named("b")), OPEN],
  [{ policyTypes: ["Ingress"] }, METADATA],
  [{ egress: [{ to: [{ ipBlock: { cidr: "0.0.0.0/0", except: ["192.0.2.0/25"] } }] }] }, METADATA],
])("Cladding's policy changed to %j gives %s", (change, expected) => {
  expect(findingsWith(undefined, change)).toEqual([expected]);
});

test("blockOverlaps agrees with comparing addresses, for every small block, exception and range", () => {
  const ranges = [29, 30, 31, 32].flatMap((prefix) => {
    const size = 2 ** (32 - prefix);
    return Array.from({ length: 8 / size }, (_, i) => ({
      text: `10.0.0.${i * size}/${prefix}`,
      has: (address: number) => Math.floor(address / size) === i,
    }));
  });
  for (const cidr of ranges)
    for (const except of ranges)
      for (const range of ranges) {
        const isShared = [0, 1, 2, 3, 4, 5, 6, 7].some(
          (at) => cidr.has(at) && !except.has(at) && range.has(at),
        );
        expect(blockOverlaps({ cidr: cidr.text, except: [except.text] }, range.text)).toBe(isShared);
      }
});

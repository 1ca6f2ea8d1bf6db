import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import { expect, test } from "vitest";
import { networkPolicyStep } from "./network-policy.ts";
import type { ResolvedPlacement } from "./placement.ts";

const placement: ResolvedPlacement = {
  functionNamespace: "a",
  builderNamespace: "a",
  workloadNamespaces: [],
};
const RANGES = ["192.0.2.0/24", "2001:db8::/64"];

function specOf({ own = {}, all = {}, blockedRanges = RANGES, openPorts = [] as number[] }) {
  const [policy] = networkPolicyStep({ spec: { namespace: "a", allow: own } }, placement, {
    controlPlane: "cp",
    networkPolicy: true,
    egress: { blockedRanges, openPorts },
    keys: undefined,
    defaults: { allow: all },
  }).objects as NetworkPolicy[];
  return policy!.spec!;
}

test("pods may connect to every pod, to DNS, and to every address outside the blocked ranges of its family", () => {
  expect(specOf({ openPorts: [6443] })).toMatchObject({
    policyTypes: ["Ingress", "Egress"],
    egress: [
      { to: [{ namespaceSelector: {} }] },
      {
        to: [
          { ipBlock: { cidr: "0.0.0.0/0", except: [RANGES[0]] } },
          { ipBlock: { cidr: "::/0", except: [RANGES[1]] } },
        ],
      },
      {
        ports: [
          { port: 53, protocol: "UDP" },
          { port: 53, protocol: "TCP" },
          { port: 6443, protocol: "TCP" },
        ],
      },
    ],
  });
});

test.each([
  [{ own: { metadataService: true } }, false],
  [{ all: { metadataService: true } }, false],
  [{ all: { metadataService: true }, own: { metadataService: false } }, true],
  [{ blockedRanges: [] }, false],
])("with %j, egress is limited: %s", (settings, isLimited) => {
  const { policyTypes, egress } = specOf(settings);
  expect([policyTypes!.includes("Egress"), egress !== undefined]).toEqual([isLimited, isLimited]);
});

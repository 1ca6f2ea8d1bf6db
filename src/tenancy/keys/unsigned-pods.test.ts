import type { Pod } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import { Annotation, AUTH_SECRET, Port } from "../../api/names.ts";
import { FISSION_KEYS_SECRET } from "../../api/rbac-rules.ts";
import type { Stored } from "../../kube/objects.ts";
import { UnsignedPodAudit } from "./unsigned-pods.ts";

const optional = (name: string, secret: string, key: string) => ({
  name,
  valueFrom: { secretKeyRef: { name: secret, key, optional: true } },
});
const FISSION_FETCHER_ENV = [
  optional("FISSION_INTERNAL_AUTH_SECRET", AUTH_SECRET, "secret"),
  optional("FISSION_FETCHER_KEY", FISSION_KEYS_SECRET, "fetcherKey"),
];

/** `statuses` are the responses of the pod's builder, in order. */
function auditOf(pod: Pod, secrets: Record<string, Record<string, string>>, statuses: number[] = []) {
  const ports: number[] = [];
  const metadata = { namespace: "shop", name: "pod", uid: "1", ...pod.metadata };
  const audit = new UnsignedPodAudit({
    namespacesOf: (tenant) => [tenant],
    podsIn: () => Promise.resolve([{ ...pod, metadata, status: { phase: "Running" } } as Stored<Pod>]),
    workloadsIn: () => Promise.resolve([]),
    secretDataIn: (_, name = AUTH_SECRET) => Promise.resolve(secrets[name] ?? {}),
    request: (_, port) => Promise.resolve({ status: statuses[ports.push(port) - 1] ?? 500, text: "" }),
  });
  return { audit, ports };
}

test.each([
  ["the master", { [AUTH_SECRET]: { secret: "eA==" } }, []],
  ["its tenant's key", { [FISSION_KEYS_SECRET]: { fetcherKey: "eA==" } }, []],
  ["neither", { [AUTH_SECRET]: { fetcherKey: "eA==" } }, ["shop/pod"]],
])(
  "Fission's fetcher is judged with no request that it could reject: with %s",
  async (_, secrets, unsigned) => {
    const { audit, ports } = auditOf(
      { spec: { containers: [{ name: "fetcher", env: FISSION_FETCHER_ENV }] } },
      secrets,
    );
    expect([(await audit.run("shop")).unsigned, ports]).toEqual([unsigned, []]);
  },
);

test.each([
  ["Fission's builder that verifies signatures", [401], 0],
  ["Fission's builder that is too old to verify them", [405], 1],
])("a builder is asked once for each container start: %s", async (_, statuses, count) => {
  const metadata = {
    labels: { owner: "buildermgr" },
    annotations: { [Annotation.environmentRevision]: "1" },
  };
  const { audit, ports } = auditOf({ metadata, spec: { containers: [{ name: "fetcher" }] } }, {}, statuses);
  await audit.run("shop");
  await audit.run("shop");
  expect([audit.counts(), ports]).toEqual([count ? [["shop", 1]] : [], statuses.map(() => Port.builder)]);
});

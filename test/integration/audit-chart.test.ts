/** Audits the rendered chart, with its defaults and with each protection turned off. */
import { join } from "node:path";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { controlPlaneNetworkFindings } from "../../src/cli/audit/network.ts";
import { AccessIndex } from "../../src/cli/audit/access-index.ts";
import { groupByNamespace } from "../../src/cli/audit/namespaced-list.ts";
import { admissionFindings, settingFindings } from "../../src/cli/audit/settings.ts";
import type { ClusterSnapshot } from "../../src/cli/audit/snapshot.ts";
import type { Manifest } from "../../src/kube/kinds.ts";
import type { KubeObject, Stored } from "../../src/kube/objects.ts";
import { snapshotWith, stored } from "../support/audit.ts";
import { CHART, helmCommands, RECOMMENDED } from "../support/chart.ts";
import { condaTools, HELM } from "../support/tools.ts";

const { helm } = helmCommands(join(await condaTools([HELM]), "helm"));

async function rendered(flags: string, further: Stored<NetworkPolicy>[] = []): Promise<ClusterSnapshot> {
  const objects = parseAllDocuments(await helm(`template cladding ${CHART} ${flags}`)).flatMap(
    (document) => (document.toJS() as Manifest | null) ?? [],
  );
  const all = <T extends KubeObject>(...kinds: string[]) =>
    objects.filter(({ kind }) => kinds.includes(kind)) as unknown as Stored<T>[];
  const workloads = all<Deployment>("Deployment", "DaemonSet");
  return snapshotWith(["default", "shop"], {
    components: Object.fromEntries(workloads.map(({ metadata, spec }) => [metadata.name, spec!.template])),
    networkPolicies: groupByNamespace([...all<NetworkPolicy>("NetworkPolicy"), ...further]),
    admissionBindings: all("ValidatingAdmissionPolicyBinding"),
    clusterRoles: all("ClusterRole"),
    clusterRoleBindings: all("ClusterRoleBinding"),
    roles: groupByNamespace(all("Role")),
    roleBindings: groupByNamespace(all("RoleBinding")),
  });
}

function breachesIn(snapshot: ClusterSnapshot) {
  return [
    ...settingFindings(snapshot),
    ...admissionFindings(snapshot),
    ...controlPlaneNetworkFindings(snapshot),
    ...new AccessIndex(snapshot).shared.findings,
  ].filter(({ level }) => level !== "notice");
}

test.each([
  "",
  RECOMMENDED,
  "--set kafka.enabled=true,mcp.enabled=true,router.deployAsDaemonSet=true,networkPolicy.openPorts={6443}",
  "--set tenancy.mode=cluster",
])("no breach with: %s", async (flags) => expect(breachesIn(await rendered(flags))).toEqual([]));

test.each([
  ["tenancy.mode=static", "tenancy-mode", "tenancy.mode=dynamic"],
  ["tenancy.requireNamespaceLabel=false", "namespace-label", "requireNamespaceLabel=true"],
  ["networkPolicy.enabled=false", "function-network component-network", "networkPolicy.enabled=true"],
  ["networkPolicy.blockedRanges=null", "metadata-service", "blockedRanges"],
  ["networkPolicy.metricsFrom[0].ipBlock.cidr=0.0.0.0/0", "component-network", "metricsFrom"],
  ["tenancy.defaults.allow.metadataService=true", "metadata-service", "metadataService=false"],
  ["tenancy.defaults.allow.catchAllRoutes=true", "catch-all-route", "catchAllRoutes=false"],
  ...["functionPods", "concurrentRequests", "archiveBytes", "objects", "objectBytes"].map((name) => [
    `tenancy.defaults.budget.${name}=0`,
    "budget",
    "tenancy.defaults.budget",
  ]),
  ["router.expose.requireOwnership=false", "exposure", "requireOwnership=true"],
  ["kafka.enabled=true,kafka.tenantTopicsOnly=false", "kafka-topics", "tenantTopicsOnly=true"],
  ["internalAuth.enabled=false", "authentication", "internalAuth.enabled=true"],
  ["internalAuth.acceptUnsigned=true", "authentication", "acceptUnsigned=false"],
  ["mcp.enabled=true,mcp.allowInsecure=true", "authentication", "allowInsecure=false"],
])("%s is a breach of %s", async (values, checks, fix) => {
  const breaches = breachesIn(await rendered(`--set ${values}`));
  expect([...new Set(breaches.map(({ check }) => check))].join(" ")).toBe(checks);
  for (const each of breaches)
    expect(each).toMatchObject({ level: "breach", fix: expect.stringContaining(fix) });
});

test("another policy that opens the executor's port by its name is a breach", async () => {
  const spec = {
    podSelector: { matchLabels: { svc: "executor" } },
    policyTypes: ["Ingress"],
    ingress: [
      {
        ports: [{ port: "http" }],
        from: [{ namespaceSelector: { matchLabels: { "fission.io/enabled": "true" } } }],
      },
    ],
  };
  expect(breachesIn(await rendered("", [stored("cladding", "wider", { spec })]))).toMatchObject([
    { message: "NetworkPolicy cladding/wider opens port 8888 of executor to tenants default, shop." },
  ]);
});

test("a running pod with old settings is a breach", async () => {
  const [now, before] = [await rendered(""), await rendered("--set internalAuth.enabled=false")];
  const { metadata, spec } = before.components!.storagesvc!;
  const componentPods = [stored("cladding", "old", { spec }, metadata!.labels)];
  expect(breachesIn({ ...now, componentPods })).toMatchObject([{ check: "authentication" }]);
});

import type { AuditReport } from "../../src/cli/audit/report.ts";
import { groupByNamespace } from "../../src/cli/audit/namespaced-list.ts";
import type { ClusterSnapshot } from "../../src/cli/audit/snapshot.ts";
import type { TestCluster } from "./cluster.ts";

export async function auditOf(cluster: TestCluster, flags = "") {
  const { status, stdout, stderr } = await cluster.tryClad(`tenant audit -o json ${flags}`);
  if (!stdout) throw new Error(stderr);
  const report = JSON.parse(stdout) as AuditReport;
  return { status, ...report, breaches: report.findings.filter(({ level }) => level === "breach") };
}

/** Returns a snapshot with these tenants. Every field that is not given is empty and readable. */
export function snapshotWith(names: string[], given: Partial<ClusterSnapshot> = {}): ClusterSnapshot {
  const tenants = names.map((name) => ({ name, namespaces: [name] }));
  const labelsOf = (name: string) => ({ "kubernetes.io/metadata.name": name, "fission.io/enabled": "true" });
  return {
    controlPlane: "cladding",
    audited: tenants,
    tenants,
    components: {},
    componentPods: [],
    namespaces: new Map(names.map((name) => [name, { labels: labelsOf(name) }])),
    clusterRoles: [],
    clusterRoleBindings: [],
    roles: groupByNamespace([]),
    roleBindings: groupByNamespace([]),
    networkPolicies: groupByNamespace([]),
    pods: groupByNamespace([]),
    routes: groupByNamespace([]),
    keys: groupByNamespace([]),
    masterName: "fission-internal-auth",
    master: {},
    migrationWindows: new Map(),
    identities: new Map(),
    upgradeGrants: new Map(),
    admissionBindings: [],
    inspectorFor: () => undefined,
    ...given,
  };
}

export function stored<T extends object>(namespace: string, name: string, fields: T, labels = {}) {
  return { metadata: { namespace, name, labels, uid: name, resourceVersion: "1" }, ...fields };
}

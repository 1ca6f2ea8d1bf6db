import type { Report } from "../../src/cli/audit/report.ts";
import { readingOf } from "../../src/cli/audit/reading.ts";
import type { Snapshot } from "../../src/cli/audit/snapshot.ts";
import type { TestCluster } from "./cluster.ts";

export async function auditOf(cluster: TestCluster, flags = "") {
  const { status, stdout, stderr } = await cluster.tryClad(`tenant audit -o json ${flags}`);
  if (!stdout) throw new Error(stderr);
  const report = JSON.parse(stdout) as Report;
  return { status, ...report, breaches: report.findings.filter(({ level }) => level === "breach") };
}

/** A cluster with these tenants, in which all else that is not given is empty and can be read. */
export function snapshotWith(names: string[], given: Partial<Snapshot> = {}): Snapshot {
  const tenants = names.map((name) => ({ name, namespaces: [name] }));
  const labelsOf = (name: string) => ({ "kubernetes.io/metadata.name": name, "fission.io/enabled": "true" });
  return {
    controlPlane: "cladding",
    chosen: tenants,
    tenants,
    components: {},
    componentPods: [],
    namespaces: new Map(names.map((name) => [name, { labels: labelsOf(name) }])),
    clusterRoles: [],
    clusterRoleBindings: [],
    roles: readingOf([]),
    roleBindings: readingOf([]),
    networkPolicies: readingOf([]),
    pods: readingOf([]),
    routes: readingOf([]),
    keys: readingOf([]),
    masterName: "fission-internal-auth",
    master: {},
    windows: new Map(),
    identities: new Map(),
    upgradeGrants: new Map(),
    admissionBindings: [],
    surveyOf: () => undefined,
    ...given,
  };
}

export function stored<T extends object>(namespace: string, name: string, fields: T, labels = {}) {
  return { metadata: { namespace, name, labels, uid: name, resourceVersion: "1" }, ...fields };
}

/**
 * The RBAC rules of Cladding's accounts. The chart, the embedded cluster and the tenant controller all use
 * these.
 */

import type { PolicyRule, RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { manifest, RoleBindings, type Manifest } from "../kube/kinds.ts";
import {
  CanaryConfigs,
  ConfigMapPropagations,
  Propagations,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
} from "./kinds.ts";
import {
  accountName,
  AUTH_SECRET,
  CLADDING_GROUP,
  CONNECTOR_TOKENS,
  GROUP,
  Label,
  PROPAGATION_GROUP,
  WORKLOADS,
  type Component,
  type Workload,
} from "./names.ts";

export const READ = ["get", "list", "watch"];

export function rule(
  apiGroup: string,
  resources: string[],
  verbs: string[],
  resourceNames?: string[],
): PolicyRule {
  return { apiGroups: [apiGroup], resources, verbs, ...(resourceNames && { resourceNames }) };
}

/**
 * The verbs to manage one named object. Server-side apply checks `create` against the name, so
 * `resourceNames` limits all four.
 */
export const MANAGE = ["get", "create", "patch", "delete"];

export const FUNCTION_POLICY = "cladding-functions";

/**
 * The Secret in which Fission 1.27 keeps a tenant's keys. Cladding never creates it, and deletes it after
 * Fission's pods are gone.
 */
export const FISSION_KEYS_SECRET = `${AUTH_SECRET}-keys`;

/** The name of a tenant's ResourceQuota and of its LimitRange. */
export const BUDGET_OBJECTS = "cladding-budget";

/** The kinds that the `triggers` component serves. */
export const EVENT_KINDS = [TimeTriggers, WatchTriggers, QueueTriggers, CanaryConfigs].map(
  ({ plural }) => plural,
);

/** What each account may do inside one tenant's namespace, through a RoleBinding there. */
export const TENANT_RULES = {
  tenantcontroller: [
    rule("", ["secrets"], MANAGE, [AUTH_SECRET]),
    rule("", ["secrets"], ["get", "delete"], [FISSION_KEYS_SECRET]),
    rule("", ["serviceaccounts"], MANAGE, WORKLOADS.map(accountName)),
    // For the ConfigMap with the tenant's id. Its name is random, so RBAC cannot name it.
    rule("", ["configmaps"], ["list", "watch", "create"]),
    rule("networking.k8s.io", ["networkpolicies"], MANAGE, [FUNCTION_POLICY]),
    rule("", ["resourcequotas", "limitranges"], MANAGE, [BUDGET_OBJECTS]),
    // To see when a leaving tenant's pods are gone, and to delete them if no executor does.
    rule("", ["pods"], ["list", "delete"]),
    // To set the annotation that makes the kubelet give a pod its rotated keys at once.
    rule("", ["pods"], ["patch"]),
    rule("apps", ["deployments"], ["list", "delete"]),
    // To find Fission's ReplicaSets, which could recreate a pod that needs the master key.
    rule("apps", ["replicasets"], ["list"]),
  ],
  router: [
    rule(GROUP, ["functions", "httptriggers"], READ),
    rule(GROUP, ["functionversions", "functionaliases", "httptriggerkeys"], READ),
    // To make a route the owner of its restored keys. Some clusters require `delete` to set an owner.
    rule(GROUP, ["httptriggerkeys"], ["patch", "delete"]),
    rule(GROUP, ["httptriggerkeys/status"], ["patch"]),
    // For the tokens of KEDA connectors.
    rule(GROUP, [QueueTriggers.plural], ["list", "watch"]),
    rule(GROUP, ["httptriggers/status"], ["patch"]),
    rule("", ["pods"], ["list", "watch"]),
  ],
  executor: [
    rule(GROUP, ["environments", "functions", "packages"], READ),
    // To remove Fission's finalizer.
    rule(GROUP, ["functions"], ["patch"]),
    // For the copies of a function's code.
    rule(GROUP, ["packages"], ["create", "update", "patch", "delete"]),
    rule(GROUP, ["functionversions"], [...READ, "create", "patch", "delete"]),
    rule(GROUP, ["functionaliases"], [...READ, "patch"]),
    // To keep the versions that triggers name.
    rule(GROUP, ["httptriggers", ...EVENT_KINDS], ["list"]),
    rule(
      GROUP,
      ["environments/status", "functions/status", "functionversions/status", "functionaliases/status"],
      ["patch"],
    ),
    rule("", ["pods"], ["list", "watch", "patch", "delete"]),
    // To store a pod's log before the pod is gone.
    rule("", ["pods/log"], ["get"]),
    rule("apps", ["deployments"], ["list", "watch", "create", "patch", "delete"]),
    rule("", ["services"], ["list", "watch", "create", "patch", "delete"]),
    rule("autoscaling", ["horizontalpodautoscalers"], ["list", "watch", "create", "patch", "delete"]),
    // The executor requests only metadata, but RBAC cannot express that.
    rule("", ["secrets", "configmaps"], ["list", "watch"]),
  ],
  buildermgr: [
    rule(GROUP, ["environments", "packages"], READ),
    rule(GROUP, ["packages", "packages/status"], ["patch"]),
    rule("", ["pods/log"], ["get"]),
    rule("", ["pods"], ["list", "watch", "delete"]),
    rule("", ["services"], ["get", "create"]),
    rule("apps", ["deployments"], ["list", "watch", "create", "patch", "delete"]),
  ],
  // In a RoleBinding, `get namespaces` covers only that Namespace. A change of its UID tells the pruner of a
  // restore.
  storagesvc: [rule(GROUP, ["packages"], ["list"]), rule("", ["namespaces"], ["get"])],
  triggers: [
    rule(GROUP, ["functions", "httptriggers", ...EVENT_KINDS], READ),
    rule(
      GROUP,
      EVENT_KINDS.map((plural) => `${plural}/status`),
      ["patch"],
    ),
    // For the condition ToolExposed.
    rule(GROUP, ["functions/status"], ["patch"]),
    rule(GROUP, ["functionversions", "functionaliases"], READ),
    // For canaries, which change the weights of their route or alias.
    rule(GROUP, ["httptriggers", "functionaliases"], ["patch"]),
    // For KEDA connectors.
    rule("apps", ["deployments"], [...READ, "create", "update", "delete"]),
    rule("keda.sh", ["scaledobjects", "triggerauthentications"], [...READ, "create", "update", "delete"]),
    rule("", ["secrets"], [...READ, "create", "patch"], [CONNECTOR_TOKENS]),
    // For the kinds that a KubernetesWatchTrigger can watch.
    rule("", ["pods", "services", "replicationcontrollers"], ["list", "watch"]),
    rule("batch", ["jobs"], ["list", "watch"]),
    // To find which namespace a broker's address belongs to.
    rule("discovery.k8s.io", ["endpointslices"], ["list", "watch"]),
    // For a broker's credentials.
    rule("", ["secrets"], ["get"]),
  ],
  propagator: [
    rule("", ["secrets", "configmaps"], [...READ, "create", "patch"]),
    rule("", ["events"], ["create"]),
    rule(PROPAGATION_GROUP, [Propagations.plural], READ),
    rule(PROPAGATION_GROUP, [`${Propagations.plural}/status`], ["patch"]),
    rule(CLADDING_GROUP, [ConfigMapPropagations.plural], READ),
    rule(CLADDING_GROUP, [`${ConfigMapPropagations.plural}/status`], ["patch"]),
  ],
  fetcher: [
    rule(GROUP, ["packages"], ["get"]),
    rule("", ["secrets", "configmaps"], ["get"]),
    // To read the account's image pull secrets.
    rule("", ["serviceaccounts"], ["get"], [accountName("fetcher")]),
  ],
  builder: [rule(GROUP, ["packages"], ["get"])],
} satisfies Partial<Record<Component | Workload, PolicyRule[]>>;

export type Grantee = keyof typeof TENANT_RULES;
export const GRANTEES = Object.keys(TENANT_RULES) as Grantee[];

export const PROVISIONED_LABELS = { [Label.managedBy]: "cladding-tenant-controller" };

/** Returns the name of an account's ClusterRole, which is also the name of each RoleBinding to it. */
export function tenantRoleName(grantee: Grantee): string {
  return `cladding-tenant-${grantee}`;
}

export function isWorkload(grantee: Grantee): grantee is Workload {
  return (WORKLOADS as readonly string[]).includes(grantee);
}

export function subject(holder: Component | Workload, namespace: string): Subject {
  return { kind: "ServiceAccount", name: accountName(holder), namespace };
}

export function roleRef(kind: "Role" | "ClusterRole", name: string): RoleBinding["roleRef"] {
  return { apiGroup: "rbac.authorization.k8s.io", kind, name };
}

/**
 * Returns an account's RoleBinding in a tenant's namespace. `workloadNamespaces` are the others that its pods
 * run in.
 */
export function tenantBinding(
  grantee: Grantee,
  namespace: string,
  controlPlane: string,
  workloadNamespaces: string[] = [],
): Manifest<RoleBinding> {
  return manifest(RoleBindings, {
    metadata: { name: tenantRoleName(grantee), namespace, labels: PROVISIONED_LABELS },
    roleRef: roleRef("ClusterRole", tenantRoleName(grantee)),
    subjects: (isWorkload(grantee) ? [namespace, ...workloadNamespaces] : [controlPlane]).map(
      (accountNamespace) => subject(grantee, accountNamespace),
    ),
  });
}

export const PROPAGATION_BINDING = "cladding-propagation";

/**
 * Returns the RoleBinding that lets the propagator into a namespace that need not be a tenant. It has its own
 * name, so that offboarding does not delete it.
 */
export function propagationBinding(namespace: string, controlPlane: string): Manifest<RoleBinding> {
  return {
    ...tenantBinding("propagator", namespace, controlPlane),
    metadata: { name: PROPAGATION_BINDING, namespace },
  };
}

/** Who may do what. The chart, the embedded cluster and the tenant controller all take their rules from here. */
import type { PolicyRule, RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { manifest, RoleBindings, type Manifest } from "../kube/kinds.ts";
import { CanaryConfigs, Propagations, QueueTriggers, TimeTriggers, WatchTriggers } from "./kinds.ts";
import {
  accountName,
  AUTH_SECRET,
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

/** Server-side apply checks `create` against the object's name, so `resourceNames` confines all four. */
export const MANAGE = ["get", "create", "patch", "delete"];

export const FUNCTION_POLICY = "cladding-functions";

/** Where Fission 1.27 keeps a tenant's keys. We never make it, and delete it once Fission's pods have gone. */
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
    // The tenant's id. Its name is random, so RBAC cannot name it.
    rule("", ["configmaps"], ["list", "watch", "create"]),
    rule("networking.k8s.io", ["networkpolicies"], MANAGE, [FUNCTION_POLICY]),
    rule("", ["resourcequotas", "limitranges"], MANAGE, [BUDGET_OBJECTS]),
    // To know when a leaving tenant's pods are gone, and to remove them where no executor does.
    rule("", ["pods"], ["list", "delete"]),
    // An annotation has the kubelet give a pod rotated keys at once.
    rule("", ["pods"], ["patch"]),
    rule("apps", ["deployments"], ["list", "delete"]),
    // One of Fission's could bring back a pod that needs the master key.
    rule("apps", ["replicasets"], ["list"]),
  ],
  router: [
    rule(GROUP, ["functions", "httptriggers"], READ),
    // For the tokens of KEDA connectors.
    rule(GROUP, [QueueTriggers.plural], ["list", "watch"]),
    rule(GROUP, ["httptriggers/status"], ["patch"]),
    rule("", ["pods"], ["list", "watch"]),
  ],
  executor: [
    rule(GROUP, ["environments", "functions", "packages"], READ),
    // To take Fission's finalizer off.
    rule(GROUP, ["functions"], ["patch"]),
    // The copy of each function's code that last loaded.
    rule(GROUP, ["packages"], ["create", "update"]),
    rule(GROUP, ["environments/status", "functions/status"], ["patch"]),
    rule("", ["pods"], ["list", "watch", "patch", "delete"]),
    rule("apps", ["deployments"], ["list", "watch", "create", "patch", "delete"]),
    rule("", ["services"], ["list", "watch", "create", "patch", "delete"]),
    rule("autoscaling", ["horizontalpodautoscalers"], ["list", "watch", "create", "patch", "delete"]),
    // It asks for metadata only, but RBAC cannot say so.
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
  // Bound in a namespace, `get` reaches that Namespace alone. Its UID tells the pruner of a restore.
  storagesvc: [rule(GROUP, ["packages"], ["list"]), rule("", ["namespaces"], ["get"])],
  triggers: [
    rule(GROUP, ["functions", "httptriggers", ...EVENT_KINDS], READ),
    rule(
      GROUP,
      EVENT_KINDS.map((plural) => `${plural}/status`),
      ["patch"],
    ),
    // The condition ToolExposed.
    rule(GROUP, ["functions/status"], ["patch"]),
    // A canary moves its route's weights.
    rule(GROUP, ["httptriggers"], ["patch"]),
    // KEDA connectors.
    rule("apps", ["deployments"], [...READ, "create", "update", "delete"]),
    rule("keda.sh", ["scaledobjects", "triggerauthentications"], [...READ, "create", "update", "delete"]),
    rule("", ["secrets"], [...READ, "create", "patch"], [CONNECTOR_TOKENS]),
    // What a KubernetesWatchTrigger can watch.
    rule("", ["pods", "services", "replicationcontrollers"], ["list", "watch"]),
    rule("batch", ["jobs"], ["list", "watch"]),
    // With pods and Services, whose address a broker has.
    rule("discovery.k8s.io", ["endpointslices"], ["list", "watch"]),
    // The credentials for a broker.
    rule("", ["secrets"], ["get"]),
  ],
  propagator: [
    // The release before writes with `update`, and its pods run on through an upgrade.
    rule("", ["secrets"], [...READ, "update", "patch"]),
    rule("", ["events"], ["create"]),
    rule(PROPAGATION_GROUP, [Propagations.plural], READ),
    rule(PROPAGATION_GROUP, [`${Propagations.plural}/status`], ["patch"]),
  ],
  fetcher: [
    rule(GROUP, ["packages"], ["get"]),
    rule("", ["secrets", "configmaps"], ["get"]),
    // For its pull secrets.
    rule("", ["serviceaccounts"], ["get"], [accountName("fetcher")]),
  ],
  builder: [rule(GROUP, ["packages"], ["get"])],
} satisfies Partial<Record<Component | Workload, PolicyRule[]>>;

export type Grantee = keyof typeof TENANT_RULES;
export const GRANTEES = Object.keys(TENANT_RULES) as Grantee[];

export const PROVISIONED_LABELS = { [Label.managedBy]: "cladding-tenant-controller" };

/** The name of a grantee's ClusterRole, and of each RoleBinding to it. */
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

/** `away` are the further namespaces that the tenant's pods run in. */
export function tenantBinding(
  grantee: Grantee,
  namespace: string,
  controlPlane: string,
  away: string[] = [],
): Manifest<RoleBinding> {
  return manifest(RoleBindings, {
    metadata: { name: tenantRoleName(grantee), namespace, labels: PROVISIONED_LABELS },
    roleRef: roleRef("ClusterRole", tenantRoleName(grantee)),
    subjects: (isWorkload(grantee) ? [namespace, ...away] : [controlPlane]).map((home) =>
      subject(grantee, home),
    ),
  });
}

export const ENROLMENT = "cladding-propagation";

/** Lets the propagator into a namespace that need not be a tenant. Its own name keeps it through an offboarding. */
export function enrolment(namespace: string, controlPlane: string): Manifest<RoleBinding> {
  return {
    ...tenantBinding("propagator", namespace, controlPlane),
    metadata: { name: ENROLMENT, namespace },
  };
}

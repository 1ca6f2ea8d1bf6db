/**
 * Builds the ServiceAccounts, roles and bindings of an installation. `npm run generate` writes them into the
 * chart.
 */

import type { PolicyRule, Subject } from "kubernetes-types/rbac/v1.js";
import {
  PROPAGATION_BINDING,
  GRANTEES,
  MANAGE,
  READ,
  roleRef,
  rule,
  subject,
  TENANT_RULES,
  tenantRoleName,
} from "../api/rbac-rules.ts";
import { FORWARDER_POD } from "../api/forwarder.ts";
import {
  ConfigMapPropagations,
  Packages,
  Propagations,
  TENANT_KINDS,
  TenantPropagations,
} from "../api/kinds.ts";
import {
  accountName,
  AUTH_SECRET,
  CLADDING_GROUP,
  COMPONENTS,
  GROUP,
  Port,
  TICKS_LEASE,
  UPGRADE_GRANTS,
  type Component,
} from "../api/names.ts";
import { STORAGE_SERVICE } from "../api/protocol.ts";
import { PROTECTED_ROUTES_SERVICE } from "../api/route-auth.ts";
import { RETAINED_TRIGGER_DEPLOYMENTS } from "../api/fission-compat.ts";
import { LOGIN_SECRET } from "../auth/router-credentials.ts";
import { METRICS_SECRET } from "../auth/metrics-token.ts";
import { groupBy } from "../base/data.ts";
import {
  ClusterRoleBindings,
  ClusterRoles,
  manifest,
  RoleBindings,
  Roles,
  ServiceAccounts,
  type Manifest,
} from "../kube/kinds.ts";
import type { Kind, Ref } from "../kube/objects.ts";

const RBAC = "rbac.authorization.k8s.io";
const TENANT_ROLES = GRANTEES.map(tenantRoleName);

const pluralsOf = (kinds: Kind[]) => kinds.map(({ plural }) => plural);
const TENANT_PLURALS = pluralsOf(TENANT_KINDS);

const leaderElectionRules = (component: Component) => [
  rule("coordination.k8s.io", ["leases"], ["create"]),
  rule("coordination.k8s.io", ["leases"], [...READ, "update"], [accountName(component)]),
];

/** A component watches the control plane's pods, because Fission's must have stopped before it may lead. */
const POD_READER = rule("", ["pods"], ["list", "watch"]);
const SYNC_VERBS = ["list", "watch", "create", "patch", "delete"];
const LEDGER_READER = rule("", ["configmaps"], ["list", "watch"]);
const LEDGER_WRITER = rule("", ["configmaps"], ["list", "watch", "create", "update", "delete"]);

/** What each component may do in the control plane's namespace. */
const CONTROL_PLANE_RULES: Record<Component, PolicyRule[]> = {
  // The tenant controller asks each component's pods whether their watches work for a tenant.
  tenantcontroller: [
    ...leaderElectionRules("tenantcontroller"),
    POD_READER,
    LEDGER_WRITER,
    // To rotate the master key, refresh its mounts, and restart Fission's components that read it only at
    // startup.
    rule("", ["secrets"], ["list", "watch", "patch"], [AUTH_SECRET]),
    rule("", ["pods"], ["patch", "delete"]),
    // To move traffic away from Fission's pods before they stop.
    rule("", ["services"], ["get", "patch"], ["router", "router-internal", STORAGE_SERVICE]),
    rule("apps", ["deployments", "daemonsets"], ["get"], ["router", STORAGE_SERVICE]),
    // To tell an admission policy whether any route is protected.
    rule("", ["services"], MANAGE, [PROTECTED_ROUTES_SERVICE]),
  ],
  router: [
    ...leaderElectionRules("router"),
    POD_READER,
    LEDGER_WRITER,
    rule("networking.k8s.io", ["ingresses"], SYNC_VERBS),
    rule("gateway.networking.k8s.io", ["httproutes"], SYNC_VERBS),
  ],
  // The executor asks each router which pods are in use, and a standby executor forwards requests to the
  // leader.
  executor: [...leaderElectionRules("executor"), POD_READER, LEDGER_READER],
  buildermgr: [...leaderElectionRules("buildermgr"), POD_READER, LEDGER_READER],
  propagator: [
    ...leaderElectionRules("propagator"),
    LEDGER_WRITER,
    rule(CLADDING_GROUP, [TenantPropagations.plural], [...READ, "patch"]),
    rule(CLADDING_GROUP, [`${TenantPropagations.plural}/status`], ["patch"]),
  ],
  storagesvc: [...leaderElectionRules("storagesvc"), POD_READER, LEDGER_WRITER],
  statestore: [POD_READER, LEDGER_READER],
  triggers: [
    ...leaderElectionRules("triggers"),
    rule("coordination.k8s.io", ["leases"], ["get", "update"], [TICKS_LEASE]),
    POD_READER,
    // To find the control plane's Services, to which no tenant's trigger may connect.
    rule("", ["services"], ["list", "watch"]),
    LEDGER_WRITER,
    // To delete Fission's trigger Deployments, which a takeover keeps until this component is ready.
    rule("apps", ["deployments"], ["get", "delete"], RETAINED_TRIGGER_DEPLOYMENTS),
  ],
};

/**
 * Returns the components' ServiceAccounts and Roles, and the ClusterRoles that the tenant controller binds in
 * tenants.
 */
export function baseAccess(controlPlane: string): Manifest[] {
  return [
    ...COMPONENTS.flatMap((component) => controlPlaneAccess(component, controlPlane)),
    uploaderRole(controlPlane),
    ...GRANTEES.map((grantee) =>
      manifest(ClusterRoles, { metadata: { name: tenantRoleName(grantee) }, rules: TENANT_RULES[grantee] }),
    ),
    ...clusterWide(
      "cladding-provisioner",
      [subject("tenantcontroller", controlPlane)],
      [
        rule("", ["namespaces"], READ),
        rule(GROUP, ["fissiontenants"], [...READ, "create", "patch", "delete"]),
        rule(GROUP, ["fissiontenants/status"], ["patch"]),
        // For the budgets `objects` and `objectBytes`.
        rule(GROUP, TENANT_PLURALS, ["list", "watch"]),
        rule(RBAC, ["rolebindings"], MANAGE, TENANT_ROLES),
        rule(RBAC, ["clusterroles"], ["bind"], TENANT_ROLES),
      ],
    ),
  ];
}

const READER_COMPONENTS = COMPONENTS.filter((component) => component !== "tenantcontroller");
const READER_RULES = [rule(GROUP, ["fissiontenants", ...TENANT_PLURALS], READ)];

/**
 * Returns the only cluster-wide right of the components other than the tenant controller. Static mode omits
 * it.
 */
export function dynamicAccess(controlPlane: string): Manifest[] {
  const subjects = READER_COMPONENTS.map((component) => subject(component, controlPlane));
  return clusterWide("cladding-reader", subjects, READER_RULES);
}

/**
 * Returns the same rights as `dynamicAccess` for a takeover. Fission's executor uses the same ServiceAccount
 * as Cladding's, and must not see FissionTenants. Cladding's executor therefore impersonates another
 * ServiceAccount.
 */
export function dynamicAccessBesideFission(controlPlane: string): Manifest[] {
  const metadata = { name: "cladding-executor-reader", namespace: controlPlane };
  const subjects = READER_COMPONENTS.map((component) =>
    component === "executor" ? { kind: "ServiceAccount", ...metadata } : subject(component, controlPlane),
  );
  const impersonate = rule("", ["serviceaccounts"], ["impersonate"], [metadata.name]);
  return [
    ...clusterWide("cladding-reader", subjects, READER_RULES),
    manifest(ServiceAccounts, { metadata }),
    ...namespaced(metadata, [subject("executor", controlPlane)], [impersonate]),
  ];
}

/**
 * Returns the ClusterRoles that aggregate into Kubernetes' `view`, `edit` and `admin`. They give no access to
 * FissionTenants, and to no `status` subresource but that of Packages.
 */
export function memberAccess(
  prefix = "cladding",
  kinds: Kind[] = [...TENANT_KINDS, Propagations, ConfigMapPropagations],
): Manifest[] {
  const groups = [...groupBy(kinds, ({ apiVersion }) => apiVersion.split("/")[0] ?? "")];
  const aggregated = (into: "view" | "edit", verbs: string[], extraRules: PolicyRule[] = []) =>
    manifest(ClusterRoles, {
      metadata: { name: `${prefix}-${into}`, labels: { [`${RBAC}/aggregate-to-${into}`]: "true" } },
      rules: [...groups.map(([group, members]) => rule(group, pluralsOf(members), verbs)), ...extraRules],
    });
  // A user requests a rebuild by writing the Package's status.
  const rebuild = kinds.includes(Packages) ? [rule(GROUP, ["packages/status"], ["update", "patch"])] : [];
  return [
    aggregated("view", READ),
    aggregated("edit", [...READ, "create", "update", "patch", "delete", "deletecollection"], rebuild),
  ];
}

/**
 * Returns the rights of a standalone propagator. Outside its own and the listed namespaces, it may only read the
 * Namespaces, whose labels select the receivers of a share.
 */
export function standaloneAccess(home: string, listed: string) {
  const metadata = { name: PROPAGATION_BINDING, namespace: listed };
  return {
    home: [
      ...controlPlaneAccess("propagator", home),
      ...clusterWide(
        "cladding-propagation-namespaces",
        [subject("propagator", home)],
        [rule("", ["namespaces"], READ)],
      ),
    ],
    listed: namespaced(metadata, [subject("propagator", home)], TENANT_RULES.propagator),
  };
}

/** Returns the Role that a tenant's member needs to upload and test a function. An administrator binds it. */
function uploaderRole(namespace: string): Manifest {
  const proxy = (service: string, port: number, verbs: string[]) =>
    rule("", ["services/proxy"], verbs, [service, `${service}:${port}`]);
  return manifest(Roles, {
    metadata: { name: "cladding-uploader", namespace },
    rules: [
      proxy(STORAGE_SERVICE, Port.service, ["get", "create", "delete"]),
      proxy("router-internal", Port.routerInternal, ["get", "create", "update", "patch", "delete"]),
      // The forwarder pod reaches only those two ports. A WebSocket needs `get`, and from Kubernetes 1.35
      // also `create`.
      rule("", ["pods/portforward"], ["get", "create"], [FORWARDER_POD]),
    ],
  });
}

export const INSTALLER = "cladding-installer";

/**
 * Returns the rights of the Job that runs before an install or upgrade. The chart includes only the parts
 * that it needs.
 */
export function installerAccess(controlPlane: string, crdNames: string[], monitorNamespace: string) {
  const metadata = { name: INSTALLER, namespace: controlPlane };
  const subjects = [{ kind: "ServiceAccount", ...metadata }];
  const inMonitorNamespace = { ...metadata, namespace: monitorNamespace };
  return {
    base: [
      manifest(ServiceAccounts, { metadata }),
      ...namespaced(metadata, subjects, [
        rule("", ["secrets"], ["create"]),
        rule("", ["secrets"], ["patch"], [LOGIN_SECRET]),
        rule("", ["secrets"], ["get"], [METRICS_SECRET]),
        LEDGER_WRITER,
        rule("", ["configmaps"], ["get", "patch"], [UPGRADE_GRANTS]),
        rule("apps", ["deployments"], ["get"], ["executor", "tenantcontroller"]),
      ]),
      ...clusterWide(INSTALLER, subjects, [
        rule("", ["namespaces"], ["get", "create", "patch"]),
        rule(GROUP, ["fissiontenants"], ["list", "create", "patch"]),
        // To find what tenants already use, so that an upgrade can grant it.
        rule(GROUP, TENANT_PLURALS, ["list"]),
      ]),
    ],
    monitor: namespaced(inMonitorNamespace, subjects, [
      rule("", ["secrets"], ["create", "patch"], [METRICS_SECRET]),
    ]),
    crds: clusterWide(`${INSTALLER}-crds`, subjects, [
      rule("apiextensions.k8s.io", ["customresourcedefinitions"], ["get", "create", "patch"], crdNames),
    ]),
  };
}

function controlPlaneAccess(component: Component, namespace: string): Manifest[] {
  const account = manifest(ServiceAccounts, { metadata: { name: accountName(component), namespace } });
  const metadata = { name: `cladding-${component}`, namespace };
  return [account, ...namespaced(metadata, [subject(component, namespace)], CONTROL_PLANE_RULES[component])];
}

/** Returns a Role, and the RoleBinding of the same name that gives it to `subjects`. */
function namespaced(metadata: Ref, subjects: Subject[], rules: PolicyRule[]): Manifest[] {
  return [
    manifest(Roles, { metadata, rules }),
    manifest(RoleBindings, { metadata, roleRef: roleRef("Role", metadata.name), subjects }),
  ];
}

/** Returns a ClusterRole, and the ClusterRoleBinding of the same name that gives it to `subjects`. */
function clusterWide(name: string, subjects: Subject[], rules: PolicyRule[]): Manifest[] {
  return [
    manifest(ClusterRoles, { metadata: { name }, rules }),
    manifest(ClusterRoleBindings, { metadata: { name }, roleRef: roleRef("ClusterRole", name), subjects }),
  ];
}

import type { PolicyRule, Subject } from "kubernetes-types/rbac/v1.js";
import {
  ENROLMENT,
  EVENT_KINDS,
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
import { Packages, Propagations, TENANT_KINDS } from "../api/kinds.ts";
import {
  accountName,
  AUTH_SECRET,
  COMPONENTS,
  GROUP,
  Port,
  TICKS_LEASE,
  UPGRADE_GRANTS,
  type Component,
} from "../api/names.ts";
import { STORAGE_SERVICE } from "../api/protocol.ts";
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
import type { Kind } from "../kube/objects.ts";

const RBAC = "rbac.authorization.k8s.io";
const TENANT_ROLES = GRANTEES.map(tenantRoleName);

const TENANT_PLURALS = TENANT_KINDS.map(({ plural }) => plural);

const electing = (component: Component) => [
  rule("coordination.k8s.io", ["leases"], ["create"]),
  rule("coordination.k8s.io", ["leases"], [...READ, "update"], [accountName(component)]),
];

/** Among them are Fission's, which must have ended before ours lead. */
const PEERS = rule("", ["pods"], ["list", "watch"]);
const KEEP_IN_STEP = ["list", "watch", "create", "patch", "delete"];
const LEDGER_READER = rule("", ["configmaps"], ["list", "watch"]);
const LEDGER = rule("", ["configmaps"], ["list", "watch", "create", "update", "delete"]);

/** What each component may do in the control plane's own namespace. */
const HOME_RULES: Record<Component, PolicyRule[]> = {
  // It hears from each component's pods whether they follow a tenant.
  tenantcontroller: [
    ...electing("tenantcontroller"),
    PEERS,
    LEDGER,
    // To rotate the master, hasten it to the components, and restart those of Fission's that read it once.
    rule("", ["secrets"], ["list", "watch", "patch"], [AUTH_SECRET]),
    rule("", ["pods"], ["patch", "delete"]),
    // To turn traffic away from Fission's pods before they stop.
    rule("", ["services"], ["get", "patch"], ["router", "router-internal", STORAGE_SERVICE]),
    rule("apps", ["deployments", "daemonsets"], ["get"], ["router", STORAGE_SERVICE]),
  ],
  router: [
    ...electing("router"),
    PEERS,

    LEDGER,
    rule("networking.k8s.io", ["ingresses"], KEEP_IN_STEP),
    rule("gateway.networking.k8s.io", ["httproutes"], KEEP_IN_STEP),
  ],
  // It asks each router which pods are in use, and a standby forwards to the leader.
  executor: [...electing("executor"), PEERS, LEDGER_READER],
  buildermgr: [...electing("buildermgr"), PEERS, LEDGER_READER],
  propagator: [...electing("propagator"), LEDGER],
  storagesvc: [...electing("storagesvc"), PEERS, LEDGER],
  triggers: [
    ...electing("triggers"),
    rule("coordination.k8s.io", ["leases"], ["get", "update"], [TICKS_LEASE]),
    PEERS,
    // No tenant's trigger may connect to these.
    rule("", ["services"], ["list", "watch"]),
    LEDGER,
    // To retire Fission's, which a takeover keeps until ours is ready.
    rule("apps", ["deployments"], ["get", "delete"], RETAINED_TRIGGER_DEPLOYMENTS),
  ],
};

/** The accounts of the components, their rights at home, and the roles that the tenant controller hands out. */
export function baseAccess(controlPlane: string): Manifest[] {
  return [
    ...COMPONENTS.flatMap((component) => homeAccess(component, controlPlane)),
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

const READERS = COMPONENTS.filter((component) => component !== "tenantcontroller");
const READING = [
  rule(
    GROUP,
    ["environments", "fissiontenants", "functions", "httptriggers", "packages", ...EVENT_KINDS],
    READ,
  ),
];

/** The serving components' only cluster-wide right, which `static` mode does without. */
export function dynamicAccess(controlPlane: string): Manifest[] {
  const subjects = READERS.map((component) => subject(component, controlPlane));
  return clusterWide("cladding-reader", subjects, READING);
}

/**
 * The same during a takeover. Fission's executor shares our executor's account, and must not hear of FissionTenants.
 * So ours reads as another account, which Fission's does not know to do.
 */
export function dynamicAccessBesideFission(controlPlane: string): Manifest[] {
  const metadata = { name: "cladding-executor-reader", namespace: controlPlane };
  const subjects = READERS.map((component) =>
    component === "executor" ? { kind: "ServiceAccount", ...metadata } : subject(component, controlPlane),
  );
  return [
    ...clusterWide("cladding-reader", subjects, READING),
    manifest(ServiceAccounts, { metadata }),
    manifest(Roles, { metadata, rules: [rule("", ["serviceaccounts"], ["impersonate"], [metadata.name])] }),
    manifest(RoleBindings, {
      metadata,
      roleRef: roleRef("Role", metadata.name),
      subjects: [subject("executor", controlPlane)],
    }),
  ];
}

/** Joins Kubernetes' own `view`, `edit` and `admin`. Nobody gets FissionTenants, or any `status` but a Package's. */
export function memberAccess(
  prefix = "cladding",
  kinds: Kind[] = [...TENANT_KINDS, Propagations],
): Manifest[] {
  const groups = [...groupBy(kinds, ({ apiVersion }) => apiVersion.split("/")[0] ?? "")];
  const aggregated = (into: "view" | "edit", verbs: string[], further: PolicyRule[] = []) =>
    manifest(ClusterRoles, {
      metadata: { name: `${prefix}-${into}`, labels: { [`${RBAC}/aggregate-to-${into}`]: "true" } },
      rules: groups
        .map(([group, members]) =>
          rule(
            group,
            members.map(({ plural }) => plural),
            verbs,
          ),
        )
        .concat(further),
    });
  // That is how a rebuild is asked for.
  const rebuild = kinds.includes(Packages) ? [rule(GROUP, ["packages/status"], ["update", "patch"])] : [];
  return [
    aggregated("view", READ),
    aggregated("edit", [...READ, "create", "update", "patch", "delete", "deletecollection"], rebuild),
  ];
}

/** For the propagator alone: Roles, so that it has no right outside its own namespace and those that are listed. */
export function standaloneAccess(home: string, listed: string) {
  const metadata = { name: ENROLMENT, namespace: listed };
  return {
    home: homeAccess("propagator", home),
    listed: [
      manifest(Roles, { metadata, rules: TENANT_RULES.propagator }),
      manifest(RoleBindings, {
        metadata,
        roleRef: roleRef("Role", ENROLMENT),
        subjects: [subject("propagator", home)],
      }),
    ],
  };
}

/** All that a tenant's member needs of our namespace to upload and to test a function. An administrator binds it. */
function uploaderRole(namespace: string): Manifest {
  const proxy = (service: string, port: number, verbs: string[]) =>
    rule("", ["services/proxy"], verbs, [service, `${service}:${port}`]);
  return manifest(Roles, {
    metadata: { name: "cladding-uploader", namespace },
    rules: [
      proxy(STORAGE_SERVICE, Port.service, ["get", "create", "delete"]),
      proxy("router-internal", Port.routerInternal, ["get", "create", "update", "patch", "delete"]),
      // It leads to those two ports and no others. A WebSocket takes `get`, and from Kubernetes 1.35 `create` as well.
      rule("", ["pods/portforward"], ["get", "create"], [FORWARDER_POD]),
    ],
  });
}

export const INSTALLER = "cladding-installer";

/** The rights of the Job that runs before an install or upgrade, in parts, so that it has only those that it uses. */
export function installerAccess(controlPlane: string, crdNames: string[], monitorNamespace: string) {
  const metadata = { name: INSTALLER, namespace: controlPlane };
  const subjects = [{ kind: "ServiceAccount", ...metadata }];
  const besideMonitor = { ...metadata, namespace: monitorNamespace };
  return {
    base: [
      manifest(ServiceAccounts, { metadata }),
      manifest(Roles, {
        metadata,
        rules: [
          rule("", ["secrets"], ["create"]),
          rule("", ["secrets"], ["patch"], [LOGIN_SECRET]),
          rule("", ["secrets"], ["get"], [METRICS_SECRET]),
          LEDGER,
          rule("", ["configmaps"], ["get", "patch"], [UPGRADE_GRANTS]),
          rule("apps", ["deployments"], ["get"], ["executor", "tenantcontroller"]),
        ],
      }),
      manifest(RoleBindings, { metadata, roleRef: roleRef("Role", INSTALLER), subjects }),
      ...clusterWide(INSTALLER, subjects, [
        rule("", ["namespaces"], ["get", "create", "patch"]),
        rule(GROUP, ["fissiontenants"], ["list", "create", "patch"]),
        // To grant what tenants use already.
        rule(GROUP, TENANT_PLURALS, ["list"]),
      ]),
    ],
    monitor: [
      manifest(Roles, {
        metadata: besideMonitor,
        rules: [rule("", ["secrets"], ["create", "patch"], [METRICS_SECRET])],
      }),
      manifest(RoleBindings, { metadata: besideMonitor, roleRef: roleRef("Role", INSTALLER), subjects }),
    ],
    crds: clusterWide(`${INSTALLER}-crds`, subjects, [
      rule("apiextensions.k8s.io", ["customresourcedefinitions"], ["get", "create", "patch"], crdNames),
    ]),
  };
}

function homeAccess(component: Component, namespace: string): Manifest[] {
  const account = manifest(ServiceAccounts, { metadata: { name: accountName(component), namespace } });
  const metadata = { name: `cladding-${component}`, namespace };
  return [
    account,
    manifest(Roles, { metadata, rules: HOME_RULES[component] }),
    manifest(RoleBindings, {
      metadata,
      roleRef: roleRef("Role", metadata.name),
      subjects: [subject(component, namespace)],
    }),
  ];
}

function clusterWide(name: string, subjects: Subject[], rules: PolicyRule[]): Manifest[] {
  return [
    manifest(ClusterRoles, { metadata: { name }, rules }),
    manifest(ClusterRoleBindings, { metadata: { name }, roleRef: roleRef("ClusterRole", name), subjects }),
  ];
}

import type { PolicyRule, Subject } from "kubernetes-types/rbac/v1.js";
import {
  GRANTEES,
  MANAGE,
  READ,
  roleRef,
  rule,
  subject,
  TENANT_RULES,
  tenantRoleName,
} from "../api/access.ts";
import { accountName, COMPONENTS, GROUP, type Component } from "../api/names.ts";
import {
  ClusterRoleBindings,
  ClusterRoles,
  manifest,
  RoleBindings,
  Roles,
  ServiceAccounts,
  type Manifest,
} from "../kube/kinds.ts";

const RBAC = "rbac.authorization.k8s.io";
const TENANT_ROLES = GRANTEES.map(tenantRoleName);

const electing = (component: Component) => [
  rule("coordination.k8s.io", ["leases"], ["create"]),
  rule("coordination.k8s.io", ["leases"], [...READ, "update"], [accountName(component)]),
];

/** What each component may do in the control plane's own namespace. */
const HOME_RULES: Record<Component, PolicyRule[]> = {
  tenantcontroller: electing("tenantcontroller"),
  router: electing("router"),
  // It asks each router which pods are in use, and a standby forwards to the leader.
  executor: [...electing("executor"), rule("", ["pods"], ["list", "watch"])],
  buildermgr: electing("buildermgr"),
  propagator: electing("propagator"),
  storagesvc: [],
};

/** The accounts of the components, their rights at home, and the roles that the tenant controller hands out. */
export function baseAccess(controlPlane: string): Manifest[] {
  return [
    ...COMPONENTS.flatMap((component) => homeAccess(component, controlPlane)),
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
        rule(RBAC, ["rolebindings"], MANAGE, TENANT_ROLES),
        rule(RBAC, ["clusterroles"], ["bind"], TENANT_ROLES),
      ],
    ),
  ];
}

/** The serving components' only cluster-wide right, which `static` mode does without. */
export function dynamicAccess(controlPlane: string): Manifest[] {
  const readers = COMPONENTS.filter((component) => component !== "tenantcontroller");
  return clusterWide(
    "cladding-reader",
    readers.map((component) => subject(component, controlPlane)),
    [rule(GROUP, ["environments", "fissiontenants", "functions", "httptriggers", "packages"], READ)],
  );
}

export const INSTALLER = "cladding-installer";

/** The rights of the Job that runs before an install or upgrade, in parts, so that it has only those that it uses. */
export function installerAccess(controlPlane: string, crdNames: string[]) {
  const metadata = { name: INSTALLER, namespace: controlPlane };
  const subjects = [{ kind: "ServiceAccount", ...metadata }];
  return {
    base: [
      manifest(ServiceAccounts, { metadata }),
      manifest(Roles, { metadata, rules: [rule("", ["secrets"], ["create"])] }),
      manifest(RoleBindings, { metadata, roleRef: roleRef("Role", INSTALLER), subjects }),
      ...clusterWide(INSTALLER, subjects, [
        rule("", ["namespaces"], ["get", "create", "patch"]),
        rule(GROUP, ["fissiontenants"], ["list", "create"]),
      ]),
    ],
    crds: clusterWide(`${INSTALLER}-crds`, subjects, [
      rule("apiextensions.k8s.io", ["customresourcedefinitions"], ["get", "create", "patch"], crdNames),
    ]),
  };
}

function homeAccess(component: Component, namespace: string): Manifest[] {
  const account = manifest(ServiceAccounts, { metadata: { name: accountName(component), namespace } });
  const metadata = { name: `cladding-${component}`, namespace };
  if (HOME_RULES[component].length === 0) return [account];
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

/** Defines the RBAC rules of the two hook Jobs of a takeover. Each Job has its rights only while it runs. */

import type { PolicyRule } from "kubernetes-types/rbac/v1.js";
import { roleRef, rule } from "../api/rbac-rules.ts";
import { AUTH_SECRET, GROUP } from "../api/names.ts";
import { KAFKA_SECRET } from "../api/fission-compat.ts";
import {
  ClusterRoleBindings,
  ClusterRoles,
  manifest,
  RoleBindings,
  Roles,
  ServiceAccounts,
  type Manifest,
} from "../kube/kinds.ts";

export const HOOK_ACCOUNTS = { check: "cladding-upgrade-check", takeover: "cladding-takeover" };
export type TakeoverHook = keyof typeof HOOK_ACCOUNTS;

const RBAC = "rbac.authorization.k8s.io";
const ADMISSION = "admissionregistration.k8s.io";
const WEBHOOKS = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];

/**
 * Returns rules for every kind that a takeover may have to retain, in the control plane's namespace and
 * cluster-wide.
 */
function retainableRules(verbs: string[]) {
  return {
    namespaced: [
      rule("", ["persistentvolumeclaims", "configmaps"], verbs),
      rule("apps", ["deployments"], verbs),
      rule("", ["secrets"], verbs, [KAFKA_SECRET]),
    ],
    cluster: [
      rule("", ["namespaces", "serviceaccounts"], verbs),
      rule("", ["secrets"], verbs, [AUTH_SECRET]),
      rule(RBAC, ["roles", "rolebindings", "clusterroles", "clusterrolebindings"], verbs),
      rule("networking.k8s.io", ["networkpolicies"], verbs),
      rule(ADMISSION, ["validatingadmissionpolicies", "validatingadmissionpolicybindings"], verbs),
      rule(GROUP, ["*"], ["list"]),
    ],
  };
}

const [READ_RULES, PATCH_RULES] = [
  retainableRules(["get", "list"]),
  retainableRules(["get", "list", "patch"]),
];

const RULES: Record<TakeoverHook, { namespaced: PolicyRule[]; cluster: PolicyRule[] }> = {
  check: {
    namespaced: [
      ...READ_RULES.namespaced,
      // The check compares the master key with the key in a Secret that the values name.
      rule("", ["secrets"], ["get"]),
      rule("apps", ["daemonsets"], ["get"]),
    ],
    cluster: [...READ_RULES.cluster, rule("apps", ["deployments"], ["list"], ["executor"])],
  },
  takeover: {
    namespaced: [
      ...PATCH_RULES.namespaced,
      rule("", ["configmaps"], ["watch", "create", "update", "delete"]),
    ],
    cluster: [
      ...PATCH_RULES.cluster,
      // The API server treats any change to a role or binding, even an annotation, as a grant of all its
      // rights.
      rule(RBAC, ["roles", "clusterroles"], ["escalate", "bind"]),
      rule(ADMISSION, WEBHOOKS, ["list", "update"]),
    ],
  },
};

/** Returns a hook's ServiceAccount, roles and bindings. The hook may delete its own bindings when it ends. */
export function takeoverAccess(hook: TakeoverHook, namespace: string): Manifest[] {
  const name = HOOK_ACCOUNTS[hook];
  const metadata = { name, namespace };
  const subjects = [{ kind: "ServiceAccount", ...metadata }];
  const deleteOwnBindings = rule(RBAC, ["rolebindings", "clusterrolebindings"], ["delete"], [name]);
  return [
    manifest(ServiceAccounts, { metadata }),
    manifest(Roles, { metadata, rules: RULES[hook].namespaced }),
    manifest(RoleBindings, { metadata, roleRef: roleRef("Role", name), subjects }),
    manifest(ClusterRoles, { metadata: { name }, rules: [...RULES[hook].cluster, deleteOwnBindings] }),
    manifest(ClusterRoleBindings, { metadata: { name }, roleRef: roleRef("ClusterRole", name), subjects }),
  ];
}

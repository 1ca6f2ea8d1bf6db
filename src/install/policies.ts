/**
 * Builds the admission policies that restrict the tenant controller's RoleBindings and the sharing of
 * Secrets.
 */

import type { ValidatingAdmissionPolicySpec } from "kubernetes-types/admissionregistration/v1.js";
import { GRANTEES, isWorkload, tenantRoleName } from "../api/rbac-rules.ts";
import { ConfigMapPropagations, Propagations } from "../api/kinds.ts";
import { accountName, Label, SYSTEM_NAMESPACES } from "../api/names.ts";
import { ConfigMaps, Secrets, type Manifest } from "../kube/kinds.ts";
import type { Kind } from "../kube/objects.ts";
import { cel, policyWithBinding, writesTo } from "./cel.ts";

/**
 * Returns the policy that limits to which ServiceAccounts, and in which namespaces, the tenant controller may
 * bind roles.
 */
export function provisionerPolicy(controlPlane: string): Manifest[] {
  const accounts = Object.fromEntries(
    GRANTEES.map((grantee) => [tenantRoleName(grantee), accountName(grantee)]),
  );
  const workloadRoles = GRANTEES.filter(isWorkload).map(tenantRoleName);
  const inTenant = `s.namespace == request.namespace || ${cel(Label.runsIn)} + s.namespace in variables.labels || s in variables.before`;
  return policyWithBinding("cladding-provisioner", {
    ...bindingsByProvisioner(controlPlane),
    variables: [
      { name: "accounts", expression: cel(accounts) },
      { name: "labels", expression: "namespaceObject.metadata.?labels.orValue({})" },
      // An existing subject stays allowed after its label is removed, so that pods which are draining keep
      // their rights.
      { name: "before", expression: "oldObject == null ? [] : oldObject.?subjects.orValue([])" },
    ],
    validations: [
      {
        expression: `!(request.namespace in ${cel([...SYSTEM_NAMESPACES, controlPlane])})`,
        message: "the tenant controller may not bind roles in a system namespace",
        reason: "Forbidden",
      },
      {
        expression:
          "object.roleRef.kind == 'ClusterRole' && object.roleRef.name in variables.accounts && " +
          "object.?subjects.orValue([]).all(s, s.kind == 'ServiceAccount' && " +
          "s.name == variables.accounts[object.roleRef.name] && " +
          `(object.roleRef.name in ${cel(workloadRoles)} ? ${inTenant} : s.namespace == ${cel(controlPlane)}))`,
        message:
          "the tenant controller may bind each of Cladding's roles only to the account that it is meant for",
        reason: "Forbidden",
      },
    ],
  });
}

/**
 * Returns the policy for `tenancy.requireNamespaceLabel`: the tenant controller may bind roles only in
 * labelled namespaces.
 */
export function namespaceLabelPolicy(controlPlane: string): Manifest[] {
  return policyWithBinding("cladding-namespace-label", {
    ...bindingsByProvisioner(controlPlane),
    validations: [
      {
        // The control plane is exempt here. `provisionerPolicy` rejects it, and the controller waits for that
        // rejection at startup.
        expression:
          `request.namespace == ${cel(controlPlane)} || namespaceObject.metadata.?labels[?${cel(Label.enabled)}].orValue('') == 'true' || ` +
          `namespaceObject.metadata.?labels[?${cel(Label.tenant)}].hasValue()`,
        message: `the tenant controller may bind roles only in namespaces labelled ${Label.enabled}=true or ${Label.tenant}`,
        reason: "Forbidden",
      },
    ],
  });
}

/**
 * Returns the policies that let only a user who may read a Secret or a ConfigMap share it. The propagator can read those of
 * every tenant, so without the policies a user could get any of them through it.
 */
export function propagationPolicies(name = "cladding-propagation"): Manifest[] {
  const policy = (policyName: string, { apiVersion, plural }: Kind, source: Kind, field: string) => {
    const [group = "", version] = apiVersion.split("/");
    const mayRead = `authorizer.group('').resource('${source.plural}').namespace(request.namespace).name(object.spec.${field}.name).check('get').allowed()`;
    return policyWithBinding(policyName, {
      matchConstraints: writesTo(group, [plural], version),
      validations: [
        {
          expression: `(oldObject != null && object.spec == oldObject.spec) || ${mayRead}`,
          messageExpression: `'only someone who may read ${source.kind} ' + object.spec.${field}.name + ' may share it'`,
          reason: "Forbidden",
        },
      ],
    });
  };
  return [
    ...policy(name, Propagations, Secrets, "secretRef"),
    ...policy(`${name}-configmaps`, ConfigMapPropagations, ConfigMaps, "configMapRef"),
  ];
}

function bindingsByProvisioner(controlPlane: string): ValidatingAdmissionPolicySpec {
  const user = `system:serviceaccount:${controlPlane}:${accountName("tenantcontroller")}`;
  return {
    matchConstraints: writesTo("rbac.authorization.k8s.io", ["rolebindings"]),
    matchConditions: [{ name: "tenant-controller", expression: `request.userInfo.username == ${cel(user)}` }],
  };
}

import type { ValidatingAdmissionPolicySpec } from "kubernetes-types/admissionregistration/v1.js";
import { GRANTEES, isWorkload, tenantRoleName } from "../api/rbac-rules.ts";
import { Propagations } from "../api/kinds.ts";
import { accountName, Label, PROPAGATION_GROUP, SYSTEM_NAMESPACES } from "../api/names.ts";
import type { Manifest } from "../kube/kinds.ts";
import { cel, enforced, writesTo } from "./cel.ts";

/** RBAC lets the tenant controller bind our roles. This says to whom, and where. */
export function provisionerPolicy(controlPlane: string): Manifest[] {
  const accounts = Object.fromEntries(
    GRANTEES.map((grantee) => [tenantRoleName(grantee), accountName(grantee)]),
  );
  const workloadRoles = GRANTEES.filter(isWorkload).map(tenantRoleName);
  const inTenant = `s.namespace == request.namespace || ${cel(Label.runsIn)} + s.namespace in variables.labels || s in variables.before`;
  return enforced("cladding-provisioner", {
    ...bindingsByProvisioner(controlPlane),
    variables: [
      { name: "accounts", expression: cel(accounts) },
      { name: "labels", expression: "namespaceObject.metadata.?labels.orValue({})" },
      // Pods that are moving out keep the right that they have, even once the label is gone.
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

/** With `tenancy.requireNamespaceLabel`: the controller gets into no namespace that an administrator has not opened. */
export function namespaceLabelPolicy(controlPlane: string): Manifest[] {
  return enforced("cladding-namespace-label", {
    ...bindingsByProvisioner(controlPlane),
    validations: [
      {
        // The control plane is left to the other policy, whose refusal there shows the controller that it is in force.
        expression:
          `request.namespace == ${cel(controlPlane)} || namespaceObject.metadata.?labels[?${cel(Label.enabled)}].orValue('') == 'true' || ` +
          `namespaceObject.metadata.?labels[?${cel(Label.tenant)}].hasValue()`,
        message: `the tenant controller may bind roles only in namespaces labelled ${Label.enabled}=true or ${Label.tenant}`,
        reason: "Forbidden",
      },
    ],
  });
}

/** The propagator can read every Secret, so without this the resource would be a way to take one. */
export function propagationPolicy(name = "cladding-propagation"): Manifest[] {
  const mayRead =
    "authorizer.group('').resource('secrets').namespace(request.namespace).name(object.spec.secretRef.name).check('get').allowed()";
  return enforced(name, {
    matchConstraints: writesTo(PROPAGATION_GROUP, [Propagations.plural], "v1alpha1"),
    validations: [
      {
        expression: `(oldObject != null && object.spec == oldObject.spec) || ${mayRead}`,
        messageExpression: `'only someone who may read Secret ' + object.spec.secretRef.name + ' may share it'`,
        reason: "Forbidden",
      },
    ],
  });
}

function bindingsByProvisioner(controlPlane: string): ValidatingAdmissionPolicySpec {
  const user = `system:serviceaccount:${controlPlane}:${accountName("tenantcontroller")}`;
  return {
    matchConstraints: writesTo("rbac.authorization.k8s.io", ["rolebindings"]),
    matchConditions: [{ name: "tenant-controller", expression: `request.userInfo.username == ${cel(user)}` }],
  };
}

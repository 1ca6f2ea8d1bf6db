/** Builds the admission policy that enforces the budgets `objects` and `objectBytes`. */

import { FissionTenants, TENANT_KINDS } from "../api/kinds.ts";
import { GROUP, Label } from "../api/names.ts";
import type { Manifest } from "../kube/kinds.ts";
import { cel, policyWithBinding, writesTo } from "./cel.ts";

/**
 * Returns the policy that rejects new objects from a tenant that has used up either budget, and also updates
 * for `objectBytes`. CEL cannot count or measure other objects, so the tenant controller labels such a
 * FissionTenant, and the labelled FissionTenants are the policy's parameters.
 */
export function objectBudgetPolicy(controlPlane: string): Manifest[] {
  const resources = [...TENANT_KINDS.map(({ plural }) => plural), "packages/status"];
  const isUnchanged = ["?spec", "?status", "metadata.?labels", "metadata.?annotations"]
    .map((field) => `object.${field} == oldObject.${field}`)
    .join(" && ");
  // A restore is exempt, because it brings back the FissionTenant with its label, and Velero does not retry
  // an object.
  const isRestored =
    "object.metadata.?labels[?'velero.io/restore-name'].hasValue() && " +
    `authorizer.group(${cel(GROUP)}).resource(${cel(FissionTenants.plural)}).check('patch').allowed()`;
  return policyWithBinding(
    "cladding-object-budget",
    {
      // The API server takes up to 30 s to discover a new CRD, and until then the policy fails to evaluate.
      failurePolicy: "Ignore",
      paramKind: { apiVersion: FissionTenants.apiVersion, kind: FissionTenants.kind },
      matchConstraints: writesTo(GROUP, resources),
      matchConditions: [
        { name: "its-namespace", expression: "params.spec['namespace'] == request.namespace" },
        {
          name: "not-a-component",
          expression: `!request.userInfo.username.startsWith(${cel(`system:serviceaccount:${controlPlane}:`)})`,
        },
      ],
      variables: [
        { name: "budget", expression: `string(params.metadata.labels[${cel(Label.overBudget)}])` },
        {
          name: "flag",
          expression: "variables.budget == 'objects' ? '--objects NUMBER' : '--object-bytes SIZE'",
        },
      ],
      validations: [
        {
          expression: `oldObject == null ? ${isRestored} : (variables.budget == 'objects' || ${isUnchanged})`,
          messageExpression:
            "'tenant ' + request.namespace + ' has used up its budget ' + variables.budget + '. Delete some objects, " +
            `or an administrator can run "clad tenant enable -n ' + request.namespace + ' ' + variables.flag + '"'`,
          reason: "Forbidden",
        },
      ],
    },
    {
      selector: { matchExpressions: [{ key: Label.overBudget, operator: "Exists" }] },
      parameterNotFoundAction: "Allow",
    },
  );
}

/** Builds the admission policy that enforces the budgets `objects` and `objectBytes`. */

import {
  FissionTenants,
  FunctionAliases,
  Functions,
  FunctionVersions,
  Packages,
  TENANT_KINDS,
} from "../api/kinds.ts";
import { Annotation, GROUP, Label } from "../api/names.ts";
import type { Manifest } from "../kube/kinds.ts";
import type { Kind } from "../kube/objects.ts";
import { cel, policyWithBinding, writesTo } from "./cel.ts";

const is = ({ plural }: Kind) => `request.resource.resource == ${cel(plural)}`;
const changes = (key: string) => `variables.annotations[?${cel(key)}] != variables.before[?${cel(key)}]`;

/**
 * Matches the writes of a rollback. Any client can imitate them, so they are allowed only until the tenant has also
 * used up a reserve above its budget.
 */
const IS_ROLLBACK =
  `!(${cel(Label.overReserve)} in params.metadata.labels) && (` +
  `(${is(Packages)} && ${changes(Annotation.restoredFrom)}) || (oldObject != null && (` +
  `${is(FunctionVersions)} || ${is(FunctionAliases)} || ` +
  `(${is(Functions)} && (${changes(Annotation.updatingSince)} || ${changes(Annotation.loadRequested)})))))`;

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
        { name: "annotations", expression: "object.metadata.?annotations.orValue({})" },
        {
          name: "before",
          expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})",
        },
        { name: "isRollback", expression: IS_ROLLBACK },
        { name: "budget", expression: `string(params.metadata.labels[${cel(Label.overBudget)}])` },
        {
          name: "flag",
          expression: "variables.budget == 'objects' ? '--objects NUMBER' : '--object-bytes SIZE'",
        },
      ],
      validations: [
        {
          expression: `variables.isRollback || (oldObject == null ? ${isRestored} : (variables.budget == 'objects' || ${isUnchanged}))`,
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

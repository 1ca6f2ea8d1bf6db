/** Helpers that build ValidatingAdmissionPolicies and their CEL expressions. */

import type {
  MatchResources,
  ParamRef,
  ValidatingAdmissionPolicySpec,
} from "kubernetes-types/admissionregistration/v1.js";
import { AdmissionPolicies, AdmissionPolicyBindings, manifest, type Manifest } from "../kube/kinds.ts";

/** A CEL expression that must hold, and the message if it does not. */
export type Check = [expression: string, message: string];

/** Returns a value as a CEL literal. JSON's strings, lists and maps are valid CEL. */
export const cel = (value: unknown) => JSON.stringify(value);

/** Matches the creations and updates of these resources. */
export function writesTo(group: string, resources: string[], version = "v1"): MatchResources {
  const rule = { apiGroups: [group], apiVersions: [version], operations: ["CREATE", "UPDATE"], resources };
  return { resourceRules: [rule] };
}

/** Returns a policy and the binding that enforces it in every namespace. */
export function policyWithBinding(
  name: string,
  spec: ValidatingAdmissionPolicySpec,
  paramRef?: ParamRef,
): Manifest[] {
  return [
    manifest(AdmissionPolicies, { metadata: { name }, spec: { failurePolicy: "Fail", ...spec } }),
    manifest(AdmissionPolicyBindings, {
      metadata: { name },
      spec: { policyName: name, validationActions: ["Deny"], paramRef },
    }),
  ];
}

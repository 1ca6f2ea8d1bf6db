import type {
  MatchResources,
  ParamRef,
  ValidatingAdmissionPolicySpec,
} from "kubernetes-types/admissionregistration/v1.js";
import { AdmissionPolicies, AdmissionPolicyBindings, manifest, type Manifest } from "../kube/kinds.ts";

/** JSON's strings, lists and maps are CEL's too. */
export const cel = (value: unknown) => JSON.stringify(value);

export function writesTo(group: string, resources: string[], version = "v1"): MatchResources {
  const rule = { apiGroups: [group], apiVersions: [version], operations: ["CREATE", "UPDATE"], resources };
  return { resourceRules: [rule] };
}

/** A policy and the binding that puts it in force everywhere. */
export function enforced(name: string, spec: ValidatingAdmissionPolicySpec, paramRef?: ParamRef): Manifest[] {
  return [
    manifest(AdmissionPolicies, { metadata: { name }, spec: { failurePolicy: "Fail", ...spec } }),
    manifest(AdmissionPolicyBindings, {
      metadata: { name },
      spec: { policyName: name, validationActions: ["Deny"], paramRef },
    }),
  ];
}

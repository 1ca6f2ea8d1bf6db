/** The built-in Kubernetes kinds that Cladding uses. */

import type * as admission from "kubernetes-types/admissionregistration/v1.js";
import type * as apiextensions from "kubernetes-types/apiextensions/v1.js";
import type * as apps from "kubernetes-types/apps/v1.js";
import type * as autoscaling from "kubernetes-types/autoscaling/v2.js";
import type * as coordination from "kubernetes-types/coordination/v1.js";
import type * as core from "kubernetes-types/core/v1.js";
import type * as discovery from "kubernetes-types/discovery/v1.js";
import type * as networking from "kubernetes-types/networking/v1.js";
import type * as rbac from "kubernetes-types/rbac/v1.js";
import type { Kind, KubeObject } from "./objects.ts";

export function defineKind<T extends KubeObject>(apiVersion: string, kind: string, plural?: string): Kind<T> {
  return {
    apiVersion,
    kind,
    plural: plural ?? `${kind.toLowerCase().replace(/s$/, "se").replace(/y$/, "ie")}s`,
  };
}

const RBAC = "rbac.authorization.k8s.io/v1";
const ADMISSION = "admissionregistration.k8s.io/v1";

export const ConfigMaps = defineKind<core.ConfigMap>("v1", "ConfigMap");
export const Events = defineKind<core.Event>("v1", "Event");
export const LimitRanges = defineKind<core.LimitRange>("v1", "LimitRange");
export const Namespaces = defineKind<core.Namespace>("v1", "Namespace");
export const Nodes = defineKind<core.Node>("v1", "Node");
export const Pods = defineKind<core.Pod>("v1", "Pod");
export const ResourceQuotas = defineKind<core.ResourceQuota>("v1", "ResourceQuota");
export const Secrets = defineKind<core.Secret>("v1", "Secret");
export const ServiceAccounts = defineKind<core.ServiceAccount>("v1", "ServiceAccount");
export const Services = defineKind<core.Service>("v1", "Service");
export const Deployments = defineKind<apps.Deployment>("apps/v1", "Deployment");
export const ReplicaSets = defineKind<apps.ReplicaSet>("apps/v1", "ReplicaSet");
export const DaemonSets = defineKind<apps.DaemonSet>("apps/v1", "DaemonSet");
export const Autoscalers = defineKind<autoscaling.HorizontalPodAutoscaler>(
  "autoscaling/v2",
  "HorizontalPodAutoscaler",
);
export const EndpointSlices = defineKind<discovery.EndpointSlice>("discovery.k8s.io/v1", "EndpointSlice");
export const Leases = defineKind<coordination.Lease>("coordination.k8s.io/v1", "Lease");
export const NetworkPolicies = defineKind<networking.NetworkPolicy>("networking.k8s.io/v1", "NetworkPolicy");
export const RoleBindings = defineKind<rbac.RoleBinding>(RBAC, "RoleBinding");
export const Roles = defineKind<rbac.Role>(RBAC, "Role");
export const ClusterRoles = defineKind<rbac.ClusterRole>(RBAC, "ClusterRole");
export const ClusterRoleBindings = defineKind<rbac.ClusterRoleBinding>(RBAC, "ClusterRoleBinding");
export const AdmissionPolicies = defineKind<admission.ValidatingAdmissionPolicy>(
  ADMISSION,
  "ValidatingAdmissionPolicy",
);
export const AdmissionPolicyBindings = defineKind<admission.ValidatingAdmissionPolicyBinding>(
  ADMISSION,
  "ValidatingAdmissionPolicyBinding",
);
export const CustomResourceDefinitions = defineKind<apiextensions.CustomResourceDefinition>(
  "apiextensions.k8s.io/v1",
  "CustomResourceDefinition",
);

/** An object with its `apiVersion` and `kind`, as in a YAML file. */
export type Manifest<T extends KubeObject = KubeObject> = T & { apiVersion: string; kind: string };

export function manifest<T extends KubeObject>(
  { apiVersion, kind }: Kind<T>,
  object: NoInfer<T>,
): Manifest<T> {
  return { apiVersion, kind, ...object };
}

/**
 * Returns an object's `Kind` by guessing its plural. The guess is right for the kinds that Cladding writes,
 * but not for all.
 */
export function kindOf<T extends KubeObject>(object: Manifest<T>): Kind<T> {
  return defineKind(object.apiVersion, object.kind);
}

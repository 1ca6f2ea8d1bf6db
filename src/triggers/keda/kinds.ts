/** The parts of KEDA's resource types that Cladding uses. */

import type { HasConditions } from "../../kube/conditions.ts";
import { defineKind } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";

export const KEDA_API = "keda.sh/v1alpha1";

export interface ScaledObject extends HasConditions {
  spec: {
    scaleTargetRef: { name: string; kind?: string };
    advanced?: { horizontalPodAutoscalerConfig?: { name?: string } };
    pollingInterval?: number;
    cooldownPeriod?: number;
    minReplicaCount?: number;
    maxReplicaCount?: number;
    triggers: { type: string; metadata: Record<string, string>; authenticationRef?: { name: string } }[];
  };
}

export interface TriggerAuthentication extends KubeObject {
  spec: { secretTargetRef?: { parameter: string; name: string; key: string }[] };
}

export const ScaledObjects = defineKind<ScaledObject>(KEDA_API, "ScaledObject");
export const TriggerAuthentications = defineKind<TriggerAuthentication>(KEDA_API, "TriggerAuthentication");

/**
 * The custom resource kinds and their types. This imports only types from the schemas, so it does not load
 * zod.
 */

import type { z } from "zod";
import { defineKind } from "../kube/kinds.ts";
import type { Kind, KubeObject } from "../kube/objects.ts";
import { API_VERSION, CLADDING_GROUP, PROPAGATION_GROUP } from "./names.ts";
import type { canarySpec, canaryStatus } from "./schemas/canary.ts";
import type { environmentSpec } from "./schemas/environment.ts";
import type {
  queueTriggerSpec,
  queueTriggerStatus,
  timeTriggerSpec,
  watchTriggerSpec,
  watchTriggerStatus,
} from "./schemas/event-triggers.ts";
import type { plainStatus } from "./schemas/fields.ts";
import type { functionSpec, functionStatus } from "./schemas/function.ts";
import type { httpTriggerSpec, httpTriggerStatus } from "./schemas/http-trigger.ts";
import type { packageSpec, packageStatus } from "./schemas/package.ts";
import type {
  configMapPropagationSpec,
  propagationSpec,
  propagationStatus,
  tenantPropagationSpec,
  tenantPropagationStatus,
} from "./schemas/propagation.ts";
import type { httpTriggerKeySpec } from "./schemas/route-auth.ts";
import type { tenantSpec, tenantStatus } from "./schemas/tenant.ts";
import type { aliasSpec, aliasStatus, versionSpec } from "./schemas/versions.ts";

interface Resource<Spec, Status = typeof plainStatus> extends KubeObject {
  spec: z.input<Spec>;
  status?: z.input<Status>;
}

export type Fn = Resource<typeof functionSpec, typeof functionStatus>;
export type FunctionVersion = Resource<typeof versionSpec>;
export type FunctionAlias = Resource<typeof aliasSpec, typeof aliasStatus>;
export type Environment = Resource<typeof environmentSpec>;
export type Package = Resource<typeof packageSpec, typeof packageStatus>;
export type HttpTrigger = Resource<typeof httpTriggerSpec, typeof httpTriggerStatus>;
export type HttpTriggerKey = Resource<typeof httpTriggerKeySpec>;
export type TimeTrigger = Resource<typeof timeTriggerSpec>;
export type WatchTrigger = Resource<typeof watchTriggerSpec, typeof watchTriggerStatus>;
export type QueueTrigger = Resource<typeof queueTriggerSpec, typeof queueTriggerStatus>;
export type CanaryConfig = Resource<typeof canarySpec, typeof canaryStatus>;
export type FissionTenant = Resource<typeof tenantSpec, typeof tenantStatus>;

export type Propagation = Resource<typeof propagationSpec, typeof propagationStatus>;
export type ConfigMapPropagation = Resource<typeof configMapPropagationSpec, typeof propagationStatus>;
export type TenantPropagation = Resource<typeof tenantPropagationSpec, typeof tenantPropagationStatus>;

export type Archive = NonNullable<Package["spec"]["deployment"]>;

export const Functions = defineKind<Fn>(API_VERSION, "Function");
export const FunctionVersions = defineKind<FunctionVersion>(API_VERSION, "FunctionVersion");
export const FunctionAliases = defineKind<FunctionAlias>(API_VERSION, "FunctionAlias");
export const Environments = defineKind<Environment>(API_VERSION, "Environment");
export const Packages = defineKind<Package>(API_VERSION, "Package");
export const HttpTriggers = defineKind<HttpTrigger>(API_VERSION, "HTTPTrigger");
export const HttpTriggerKeys = defineKind<HttpTriggerKey>(API_VERSION, "HTTPTriggerKey", "httptriggerkeys");
export const TimeTriggers = defineKind<TimeTrigger>(API_VERSION, "TimeTrigger");
export const WatchTriggers = defineKind<WatchTrigger>(API_VERSION, "KubernetesWatchTrigger");
export const QueueTriggers = defineKind<QueueTrigger>(API_VERSION, "MessageQueueTrigger");
export const CanaryConfigs = defineKind<CanaryConfig>(API_VERSION, "CanaryConfig");
export const FissionTenants = defineKind<FissionTenant>(API_VERSION, "FissionTenant");
export const Propagations = defineKind<Propagation>(
  `${PROPAGATION_GROUP}/v1alpha1`,
  "ConnectionSecretPropagation",
);
export const ConfigMapPropagations = defineKind<ConfigMapPropagation>(
  `${CLADDING_GROUP}/v1alpha1`,
  "ConfigMapPropagation",
);
export const TenantPropagations = defineKind<TenantPropagation>(
  `${CLADDING_GROUP}/v1alpha1`,
  "TenantPropagation",
);

/** The namespaced `fission.io` kinds, which tenants create. */
export const TENANT_KINDS: Kind[] = [
  Environments,
  Functions,
  Packages,
  HttpTriggers,
  TimeTriggers,
  WatchTriggers,
  QueueTriggers,
  CanaryConfigs,
  FunctionVersions,
  FunctionAliases,
  HttpTriggerKeys,
];

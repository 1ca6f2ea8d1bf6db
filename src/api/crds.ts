/** Generates the CustomResourceDefinitions from the schemas in `schemas/`. */

import type { CustomResourceDefinition, JSONSchemaProps } from "kubernetes-types/apiextensions/v1.js";
import { z } from "zod";
import { isRecord } from "../base/data.ts";
import { CustomResourceDefinitions, manifest, type Manifest } from "../kube/kinds.ts";
import type { Kind } from "../kube/objects.ts";
import * as kinds from "./kinds.ts";

import { canarySpec, canaryStatus } from "./schemas/canary.ts";
import { environmentSpec } from "./schemas/environment.ts";
import {
  queueTriggerSpec,
  queueTriggerStatus,
  timeTriggerSpec,
  watchTriggerSpec,
  watchTriggerStatus,
} from "./schemas/event-triggers.ts";
import { plainStatus } from "./schemas/fields.ts";
import { functionSpec, functionStatus } from "./schemas/function.ts";
import { httpTriggerSpec, httpTriggerStatus } from "./schemas/http-trigger.ts";
import { packageSpec, packageStatus } from "./schemas/package.ts";
import {
  configMapPropagationSpec,
  propagationSpec,
  propagationStatus,
  tenantPropagationSpec,
  tenantPropagationStatus,
} from "./schemas/propagation.ts";
import { httpTriggerKeySpec } from "./schemas/route-auth.ts";
import { tenantSpec, tenantStatus } from "./schemas/tenant.ts";
import { aliasSpec, aliasStatus, versionSpec } from "./schemas/versions.ts";

interface Definition {
  kind: Kind;
  description: string;
  spec: z.ZodType;
  status?: z.ZodType;
  /** The default status, which an object has until a controller writes to it. */
  defaultStatus?: object;
  shortNames?: string[];
  clusterScoped?: true;
  /** The JSONPath of each `kubectl get` column, by heading. */
  columns: Record<string, string>;
}

/**
 * Returns a default status that explains why nothing has happened. Cladding cannot write outside tenants'
 * namespaces, so the API server sets this status through the schema's default.
 */
function defaultStatus(message: string) {
  return {
    conditions: [
      {
        type: "Ready",
        status: "Unknown",
        reason: "NotServed",
        message,
        lastTransitionTime: "1970-01-01T00:00:00Z",
      },
    ],
  };
}

const NOT_SERVED = defaultStatus(
  'Nothing serves this object yet. If its namespace is not a tenant, run "clad tenant enable -n NAMESPACE".',
);

const FUNCTION_COLUMN = { Function: ".spec.functionref.name" };

const DEFINITIONS: Definition[] = [
  {
    kind: kinds.Functions,
    description: "Code from a Package, run by an Environment.",
    spec: functionSpec,
    status: functionStatus,
    defaultStatus: NOT_SERVED,
    shortNames: ["fn"],
    columns: {
      Environment: ".spec.environment.name",
      Executor: ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType",
    },
  },
  {
    kind: kinds.FunctionVersions,
    description: "A Function's code and settings at one time. It never changes.",
    spec: versionSpec,
    shortNames: ["fnver"],
    columns: { Function: ".spec.functionName", Published: ".spec.publishedAt" },
  },
  {
    kind: kinds.FunctionAliases,
    description: "A name for one version of a Function, or for a split between two.",
    spec: aliasSpec,
    status: aliasStatus,
    defaultStatus: NOT_SERVED,
    shortNames: ["fnalias"],
    columns: { Function: ".spec.functionName", Version: ".status.resolvedVersion" },
  },
  {
    kind: kinds.Environments,
    description: "A language runtime, with a pool of warm pods.",
    spec: environmentSpec,
    defaultStatus: NOT_SERVED,
    columns: { Runtime: ".spec.runtime.name", Image: ".spec.runtime.image" },
  },
  {
    kind: kinds.Packages,
    description: "The code of one or more functions.",
    spec: packageSpec,
    status: packageStatus,
    // An explicit "" stops the field's own default, `pending`, from requesting a build.
    defaultStatus: { ...NOT_SERVED, buildstatus: "" },
    shortNames: ["pkg"],
    columns: { Environment: ".spec.environment.name", Build: ".status.buildstatus" },
  },
  {
    kind: kinds.HttpTriggers,
    description: "Sends HTTP requests for a path to a function.",
    spec: httpTriggerSpec,
    status: httpTriggerStatus,
    defaultStatus: NOT_SERVED,
    columns: { URL: ".spec.relativeurl", Prefix: ".spec.prefix", ...FUNCTION_COLUMN },
  },
  {
    kind: kinds.HttpTriggerKeys,
    description: "The hash of a key with which callers may use an HTTPTrigger.",
    spec: httpTriggerKeySpec,
    columns: { Trigger: ".spec.trigger" },
  },
  {
    kind: kinds.TimeTriggers,
    description: "Calls a function on a schedule.",
    spec: timeTriggerSpec,
    defaultStatus: NOT_SERVED,
    columns: { Cron: ".spec.cron", ...FUNCTION_COLUMN },
  },
  {
    kind: kinds.WatchTriggers,
    description: "Calls a function when Kubernetes objects change.",
    spec: watchTriggerSpec,
    status: watchTriggerStatus,
    defaultStatus: NOT_SERVED,
    columns: { Type: ".spec.type", ...FUNCTION_COLUMN },
  },
  {
    kind: kinds.QueueTriggers,
    description: "Calls a function for each message of a topic.",
    spec: queueTriggerSpec,
    status: queueTriggerStatus,
    defaultStatus: NOT_SERVED,
    columns: { Queue: ".spec.messageQueueType", Topic: ".spec.topic", ...FUNCTION_COLUMN },
  },
  {
    kind: kinds.CanaryConfigs,
    description: "Moves a route's traffic from one function to another in steps.",
    spec: canarySpec,
    status: canaryStatus,
    defaultStatus: NOT_SERVED,
    columns: { Trigger: ".spec.trigger", Status: ".status.status" },
  },
  {
    kind: kinds.FissionTenants,
    description: "Makes a namespace a tenant, with its own keys and RBAC permissions.",
    spec: tenantSpec,
    status: tenantStatus,
    shortNames: ["ftenant"],
    clusterScoped: true,
    columns: { Namespace: ".spec.namespace" },
  },
  {
    kind: kinds.Propagations,
    description: "Shares the data of a Secret in this namespace with Secrets in other namespaces.",
    spec: propagationSpec,
    status: propagationStatus,
    defaultStatus: defaultStatus(
      "Nothing serves this object yet. Its Secret must exist, in a tenant or in one of the chart's propagation.namespaces.",
    ),
    shortNames: ["csp"],
    columns: { Source: ".spec.secretRef.name", Synced: ".status.synced", "On revoke": ".spec.onRevoke" },
  },
  {
    kind: kinds.ConfigMapPropagations,
    description: "Shares the data of a ConfigMap in this namespace with ConfigMaps in other namespaces.",
    spec: configMapPropagationSpec,
    status: propagationStatus,
    defaultStatus: defaultStatus(
      "Nothing serves this object yet. Its ConfigMap must exist, in a tenant or in one of the chart's propagation.namespaces.",
    ),
    columns: { Source: ".spec.configMapRef.name", Synced: ".status.synced", "On revoke": ".spec.onRevoke" },
  },
  {
    kind: kinds.TenantPropagations,
    description:
      "Accepts a Secret or a ConfigMap for present and future tenants. It has an effect only in Cladding's own namespace.",
    spec: tenantPropagationSpec,
    status: tenantPropagationStatus,
    defaultStatus: defaultStatus(
      "Nothing serves this object yet. It must be in Cladding's own namespace, and the propagator must run.",
    ),
    columns: {
      Kind: ".spec.source.kind",
      From: ".spec.source.namespace",
      Source: ".spec.source.name",
      Synced: ".status.synced",
    },
  },
];

export function customResourceDefinitions(): Manifest<CustomResourceDefinition>[] {
  return DEFINITIONS.map((definition) => {
    const { apiVersion, kind, plural } = definition.kind;
    const [group = "", version = ""] = apiVersion.split("/");
    return manifest(CustomResourceDefinitions, {
      metadata: { name: `${plural}.${group}` },
      spec: {
        group,
        scope: definition.clusterScoped ? "Cluster" : "Namespaced",
        names: {
          kind,
          plural,
          singular: kind.toLowerCase(),
          listKind: `${kind}List`,
          shortNames: definition.shortNames,
        },
        versions: [
          {
            name: version,
            served: true,
            storage: true,
            subresources: { status: {} },
            additionalPrinterColumns: printerColumns(definition),
            schema: { openAPIV3Schema: objectSchema(definition) },
          },
        ],
      },
    });
  });
}

function printerColumns({ columns }: Definition) {
  const ready = '.status.conditions[?(@.type=="Ready")]';
  const texts = Object.entries({ ...columns, Ready: `${ready}.status`, Reason: `${ready}.reason` });
  return [
    ...texts.map(([name, jsonPath]) => ({ name, type: "string", jsonPath })),
    { name: "Message", type: "string", jsonPath: `${ready}.message`, priority: 1 },
    { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
  ];
}

function objectSchema({
  description,
  spec,
  status = plainStatus,
  defaultStatus,
}: Definition): JSONSchemaProps {
  return {
    type: "object",
    description,
    required: ["spec"],
    properties: {
      apiVersion: { type: "string" },
      kind: { type: "string" },
      metadata: { type: "object" },
      spec: { description: "The desired state.", ...structural(spec) },
      status: { description: "The observed state.", ...structural(status), default: defaultStatus },
    },
  };
}

/** Converts a zod schema to the structural OpenAPI schema that the API server accepts. */
function structural(schema: z.ZodType): JSONSchemaProps {
  const json = JSON.stringify(z.toJSONSchema(schema, { target: "openapi-3.0", io: "input" }));
  return JSON.parse(json, (_, node: unknown) => {
    if (!isRecord(node)) return node;
    if (node.minimum === Number.MIN_SAFE_INTEGER) delete node.minimum;
    if (node.maximum === Number.MAX_SAFE_INTEGER) delete node.maximum;
    if (isRecord(node.additionalProperties) && Object.keys(node.additionalProperties).length === 0) {
      delete node.additionalProperties;
      node["x-kubernetes-preserve-unknown-fields"] = true;
    }
    return node;
  }) as JSONSchemaProps;
}

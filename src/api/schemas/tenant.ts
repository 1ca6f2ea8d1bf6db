/** The schema of FissionTenant. */

import type { LimitRangeSpec, ResourceQuotaSpec } from "kubernetes-types/core/v1.js";
import { z } from "zod";
import { anyObject, quantities, typedAs } from "./core-types.ts";
import {
  count,
  dnsLabel,
  flag,
  optionalLabel,
  rules,
  statusFields,
  SUBDOMAIN,
  text,
  textList,
} from "./fields.ts";

export const BYTES = "^[0-9]+(\\.[0-9]+)?([kMGTP]|[KMGTP]i)?$";

const bytes = (description: string) =>
  typedAs<number | string>(
    z.unknown().meta({ "x-kubernetes-int-or-string": true, pattern: BYTES, minimum: 0 }),
  )
    .describe(description)
    .optional();

export const budget = z.object({
  functionPods: count(
    "The maximum number of pods that hold a function. It also limits the size of each warm pool.",
  ),
  concurrentRequests: count("The maximum number of requests in flight or queued, on each router."),
  requestsPerSecond: count(
    "The maximum request rate on each router. One second's requests may arrive in a single burst.",
  ),
  concurrentBuilds: count("The maximum number of builds that run at the same time."),
  archiveBytes: bytes("The maximum total size of the tenant's archives in storage, such as 10Gi."),
  objects: count("The maximum number of fission.io objects, of all kinds together."),
  objectBytes: bytes("The maximum total size of the tenant's fission.io objects as JSON, such as 256Mi."),
  queuedCalls: count("The maximum number of async calls that wait or run."),
  storeBytes: bytes(
    "The maximum total size of the tenant's async calls, their results and its stored logs, such as 1Gi.",
  ),
});

const period = (description: string) =>
  z
    .string()
    .regex(/^(0|[0-9]{1,5}[smhd])$/)
    .describe(description)
    .optional();

export const retention = z.object({
  logs: period("How long the log of a pod is kept, such as `7d`. With `0`, no log is stored."),
  results: period("How long a call that has succeeded or was cancelled is kept, such as `24h`."),
  deadLetters: period("How long a call that has failed for good is kept, such as `14d`."),
});

const names = (description: string) =>
  z.array(z.string().min(1).max(300)).max(1024).describe(description).optional();

export const allow = z.object({
  catchAllRoutes: flag(
    "Allows HTTPTriggers that have no host, and whose path does not begin with a literal segment.",
  ),
  exposedHosts: names(
    "Hosts that the tenant may expose without owning them. `*` allows an Ingress or HTTPRoute with no host.",
  ),
  metadataService: flag("Allows the tenant's pods to connect to the chart's networkPolicy.blockedRanges."),
  kafkaTopics: names(
    "Topics without the tenant's name as a prefix that it may use with the install's Kafka credentials.",
  ),
  brokers: names(
    "Brokers that the tenant's triggers may connect to even at a blocked address, as HOST:PORT or as a CIDR.",
  ),
});

const routeClaim = z
  .object({
    host: z
      .string()
      .max(253)
      .regex(new RegExp(`^(\\*\\.)?${SUBDOMAIN}$`))
      .describe("A host, or with `*.` every host below a domain. Without it, any host that nobody owns.")
      .optional(),
    pathPrefix: z
      .string()
      .max(2048)
      .regex(/^\/[^{}*?#]*$/)
      .describe("This path and everything below it. Without it, every path.")
      .optional(),
  })
  .meta(rules(["has(self.host) || has(self.pathPrefix)", "give host, pathPrefix or both"]));

export const tenantSpec = z.object({
  namespace: dnsLabel("The namespace to serve.").meta(
    rules(["self == oldSelf", "namespace cannot be changed; create another FissionTenant"]),
  ),
  functionNamespace: optionalLabel("Where the tenant's function pods run. Defaults to its namespace."),
  builderNamespace: optionalLabel("Where the tenant's builder pods run. Defaults to its namespace."),
  suspended: flag(
    "Stops the tenant's pods, and makes its routes respond with 503. Its objects and data are kept.",
  ),
  budget: budget
    .describe(
      "What the tenant may use. A field that is left out has the install's default, and 0 means no limit.",
    )
    .optional(),
  retention: retention
    .describe(
      "How long the state store keeps the tenant's data. A field that is left out has the install's default.",
    )
    .optional(),
  allow: allow
    .describe(
      "The exceptions that an administrator has granted to the tenant. A field that is left out has the install's default.",
    )
    .optional(),
  resourceQuota: typedAs<ResourceQuotaSpec>(z.looseObject({ hard: quantities }))
    .describe("The spec of a ResourceQuota for the namespaces that its pods run in. `{}` means none.")
    .optional(),
  limitRange: typedAs<Partial<LimitRangeSpec>>(z.looseObject({ limits: z.array(anyObject).optional() }))
    .describe("The spec of a LimitRange for the namespaces that its pods run in. `{}` means none.")
    .optional(),
  archivesOf: z
    .array(
      z
        .string()
        .max(76)
        .regex(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\/[0-9a-f]{12})?$/)
        .describe("A namespace, for the first tenant of that name, or NAMESPACE/IDENTITY for any."),
    )
    .max(16)
    .describe("Other tenants whose archives this tenant may read, as after a restore under another name.")
    .optional(),
  routes: z
    .array(routeClaim)
    .max(256)
    .describe(
      "Hosts and path prefixes that are reserved for this tenant. Other tenants' triggers do not match there.",
    )
    .optional(),
});

export const tenantStatus = z.object({
  ...statusFields,
  identity: text("Distinguishes this Namespace from earlier ones of the same name. It is not secret."),
  functionNamespace: text(
    "Where new function pods start. Empty until the tenant has its RoleBindings and keys.",
  ),
  builderNamespace: text("Where new builder pods start."),
  workloadNamespaces: textList(
    "The other namespaces that hold the tenant's keys, including any that its pods are moving out of.",
  ),
});

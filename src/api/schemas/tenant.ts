import type { LimitRangeSpec, ResourceQuotaSpec } from "kubernetes-types/core/v1.js";
import { z } from "zod";
import { anyObject, quantities, standingFor } from "./core-types.ts";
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
  standingFor<number | string>(
    z.unknown().meta({ "x-kubernetes-int-or-string": true, pattern: BYTES, minimum: 0 }),
  )
    .describe(description)
    .optional();

export const budget = z.object({
  functionPods: count("Pods that hold a function. No warm pool is larger than this either."),
  concurrentRequests: count("Requests that are running or waiting, on each router."),
  requestsPerSecond: count("On each router. A second's worth may come at once."),
  concurrentBuilds: count("Builds that run at one time."),
  archiveBytes: bytes("The size of all archives in storage, such as 10Gi."),
  objects: count("Its fission.io objects, of all kinds together."),
  objectBytes: bytes("The size of those objects as JSON, such as 256Mi."),
});

const names = (description: string) =>
  z.array(z.string().min(1).max(300)).max(1024).describe(description).optional();

export const allow = z.object({
  catchAllRoutes: flag("HTTPTriggers with no host, whose path does not begin with a literal segment."),
  exposedHosts: names("Hosts that it may expose without owning them. `*` is an exposure with no host."),
  metadataService: flag("Its pods may connect to the chart's networkPolicy.blockedRanges."),
  kafkaTopics: names("Topics of other names that it may use with the platform's Kafka login."),
  brokers: names("Brokers that its triggers may connect to wherever they are, as HOST:PORT or as a CIDR."),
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
  suspended: flag("Stops the tenant's pods, and answers its routes with 503. Everything else stays."),
  budget: budget
    .describe(
      "What the tenant may use. A field that is left out has the install's default, and 0 means no limit.",
    )
    .optional(),
  allow: allow
    .describe("What an administrator allows it. A field that is left out has the install's default.")
    .optional(),
  resourceQuota: standingFor<ResourceQuotaSpec>(z.looseObject({ hard: quantities }))
    .describe("The spec of a ResourceQuota for the namespaces that its pods run in. `{}` means none.")
    .optional(),
  limitRange: standingFor<Partial<LimitRangeSpec>>(z.looseObject({ limits: z.array(anyObject).optional() }))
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
    .describe("Tenants whose archives it may read, after a restore under another name.")
    .optional(),
  routes: z
    .array(routeClaim)
    .max(256)
    .describe("Hosts and path prefixes where no other tenant's trigger matches.")
    .optional(),
});

export const tenantStatus = z.object({
  ...statusFields,
  identity: text("Tells this Namespace from earlier ones of the same name. It is no secret."),
  functionNamespace: text("Where new function pods start. Empty until the tenant has its rights and keys."),
  builderNamespace: text("Where new builder pods start."),
  workloadNamespaces: textList(
    "The namespaces besides its own that have its keys, including any that it is leaving.",
  ),
});

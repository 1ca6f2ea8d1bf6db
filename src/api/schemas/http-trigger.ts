/** The schema of HTTPTrigger. */

import { z } from "zod";
import { HTTP_METHODS } from "../names.ts";
import {
  flag,
  functionReference,
  optionalHostPattern,
  optionalPath,
  optionalSubdomain,
  rules,
  statusFields,
  text,
  textList,
} from "./fields.ts";
import { invocationMode } from "./invocation.ts";
import { KEEPS_AUTH, routeAuth } from "./route-auth.ts";

const routePath = (description: string) =>
  z
    .string()
    .max(2048)
    .describe(description)
    .meta(
      rules(
        ["self == '' || (self.startsWith('/') && self != '/')", "must start with / and be more than /"],
        ["!(self + '/').contains('/../')", "must not have a .. segment"],
        [
          "!(self in ['/router-healthz', '/readyz', '/_version', '/auth/login']) && !self.startsWith('/fission-function/')",
          "this path belongs to the router itself",
        ],
      ),
    )
    .optional();

const annotations = z
  .record(z.string(), z.string())
  .nullable()
  .describe("Annotations for the generated object.")
  .optional();

const ingressConfig = z.object({
  annotations,
  path: optionalPath("The Ingress's path."),
  host: optionalHostPattern("The Ingress's host. `*` means any."),
  tls: text("The Secret with the Ingress's certificate."),
});

const parentRef = z.object({
  name: z.string().describe("The Gateway's name."),
  namespace: text("The Gateway's namespace."),
  sectionName: text("The Gateway's listener."),
  port: z.int().min(1).max(65535).describe("The Gateway's port.").optional(),
});

const routeConfig = z
  .object({
    provider: z.enum(["ingress", "gateway"]).describe("Whether to create an Ingress or an HTTPRoute."),
    hostnames: textList("The hosts to match."),
    path: optionalPath("The path to match."),
    annotations,
    tls: text("ingress: the Secret with the certificate."),
    gateway: z
      .object({ parentRefs: z.array(parentRef).describe("The Gateways to attach to.").optional() })
      .describe("gateway: where the HTTPRoute attaches.")
      .optional(),
  })
  .meta(
    rules(
      [
        "self.provider != 'gateway' || self.?tls.orValue('') == ''",
        "with a gateway, TLS is set on the Gateway",
      ],
      [
        "self.provider != 'gateway' || size(self.?gateway.?parentRefs.orValue([])) > 0",
        "the gateway provider needs at least one entry in gateway.parentRefs",
      ],
    ),
  );

const corsConfig = z
  .object({
    allowOrigins: z
      .array(z.string().max(512))
      .max(1024)
      .describe("`*`, or origins such as https://example.com.")
      .optional(),
    allowMethods: textList("Defaults to the trigger's methods."),
    allowHeaders: textList("Request headers that a page may send."),
    exposeHeaders: textList("Response headers that a page may read."),
    allowCredentials: flag("Whether a page may send cookies."),
    maxAge: text("How long a preflight response may be cached, such as `10m`."),
  })
  .meta(
    rules([
      "!self.?allowCredentials.orValue(false) || !has(self.allowOrigins) || !('*' in self.allowOrigins)",
      "allowCredentials cannot be combined with the origin *",
    ]),
  );

export const httpTriggerSpec = z
  .object({
    functionref: functionReference,
    auth: routeAuth.describe("The credential that a caller needs. Without it, the route is open.").optional(),
    relativeurl: routePath(
      "The exact path. `{name}` matches one segment, and `{name:regex}` an RE2 expression.",
    ),
    prefix: routePath("Matches this path and everything below it. It takes precedence over relativeurl."),
    invocationMode: invocationMode(
      "`async` queues every request, and `sync` refuses to queue any. By default, each caller chooses.",
    ),
    keepPrefix: flag("Forwards the path with the prefix still on it."),
    host: optionalSubdomain("Matches only requests with this Host header."),
    method: z
      .enum(["", ...HTTP_METHODS])
      .describe("Deprecated: it is added to methods.")
      .optional(),
    methods: z.array(z.enum(HTTP_METHODS)).describe("The methods to match.").optional(),
    createingress: flag("Deprecated: use routeConfig."),
    ingressconfig: ingressConfig.describe("Deprecated: use routeConfig.").optional(),
    routeConfig: routeConfig.describe("Exposes the route through an Ingress or a Gateway.").optional(),
    corsConfig: corsConfig
      .describe("The CORS policy. The router responds to preflight requests itself.")
      .optional(),
  })
  .meta(
    rules(
      ["self.?relativeurl.orValue('') != '' || self.?prefix.orValue('') != ''", "give relativeurl or prefix"],
      KEEPS_AUTH,
    ),
  );

export const httpTriggerStatus = z.object({
  ...statusFields,
  admittedPath: text(
    "The host and path that the router serves for this trigger. A prefix is followed by `*`.",
  ),
  admittedMethods: textList("The methods being served."),
});

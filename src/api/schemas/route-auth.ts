/** The schemas of a route's protection, and of HTTPTriggerKey. */

import { z } from "zod";
import { rules, subdomain, text } from "./fields.ts";

export const routeAuth = z
  .object({
    type: z
      .enum(["key", "oidc", "tenant", "none"])
      .describe(
        "What a caller needs: one of the route's keys, a JWT, or to be a function of a tenant. `none` opens a route that was protected.",
      ),
    audience: z.string().max(512).describe("oidc: the audience that a token must have.").optional(),
    tenants: z
      .array(
        z
          .string()
          .max(76)
          .regex(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\/[0-9a-f]{12})?$/)
          .describe("A namespace, for the first tenant of that name, or NAMESPACE/IDENTITY for a later one."),
      )
      .max(256)
      .describe("tenant: the other tenants whose functions may call the route.")
      .optional(),
  })
  .meta(rules(["self.type != 'oidc' || self.?audience.orValue('') != ''", "oidc needs an audience"]));

export const httpTriggerKeySpec = z.object({
  trigger: subdomain("The HTTPTrigger that the key opens."),
  sha256: z
    .string()
    .regex(/^[0-9a-f]{64}$/)
    .describe("The SHA-256 of the key, in hex. The key itself is stored nowhere."),
  description: text("Who has the key."),
});

/** The schemas of a route's protection, and of HTTPTriggerKey. */

import { z } from "zod";
import { rules, subdomain } from "./fields.ts";

export const routeAuth = z
  .object({
    type: z
      .enum(["key", "oidc", "tenant", "none"])
      .describe(
        "What a caller needs: one of the route's keys, a JWT, or to be a function of a tenant. `none` opens a route that was protected.",
      ),
    audience: z.string().max(512).describe("oidc: the audience that a token must have.").optional(),
    issuers: z
      .array(z.string().max(512))
      .max(32)
      .describe(
        "oidc: the issuers whose tokens are accepted. Without it, all that the administrator has listed are.",
      )
      .optional(),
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

/** A rule for an HTTPTrigger's spec. A client that does not know `auth`, such as Fission's CLI, drops it in an update. */
export const KEEPS_AUTH: [rule: string, message: string] = [
  "has(self.auth) || !has(oldSelf.auth) || oldSelf.auth.type == 'none'",
  "this update would remove spec.auth and open the route. Keep spec.auth (Fission's CLI drops it, so use clad or kubectl), or set spec.auth.type to none",
];

export const httpTriggerKeySpec = z.object({
  trigger: subdomain("The HTTPTrigger that the key opens."),
  sha256: z
    .string()
    .regex(/^[0-9a-f]{64}$/)
    .describe("The SHA-256 of the key, in hex. The key itself is stored nowhere."),
  description: z.string().max(256).describe("Who has the key.").optional(),
});

/** Reads the router's settings from environment variables. */

import { ISSUERS_VARIABLE, parseIssuers } from "../api/oidc-issuers.ts";
import { LOGIN_DIR, mountedLogin } from "../auth/router-credentials.ts";
import { isRecord, parseJson } from "../base/data.ts";
import { UserError } from "../base/errors.ts";
import { mountedPath } from "../base/pod-root.ts";
import { SECOND } from "../base/time.ts";
import type { RouterSettings } from "./router.ts";
import type { TokenSettings } from "./server/jwt.ts";
import {
  choiceSetting,
  countSetting,
  flagSetting,
  listSetting,
  secondsSetting,
  textSetting,
} from "../component/env.ts";

export function routerSettings(): RouterSettings {
  return {
    showCauses: choiceSetting("CLADDING_ROUTER_SHOW_CAUSES", ["never", "on-request", "always"]),
    structuredErrors: flagSetting("ROUTER_STRUCTURED_ERRORS", true),
    useEncodedPath: flagSetting("USE_ENCODED_PATH", false),
    displayAccessLog: flagSetting("DISPLAY_ACCESS_LOG", false),
    tokens: flagSetting("CLADDING_JWT", false) ? tokenSettings() : undefined,
    issuers: parseIssuers(parseJson(textSetting(ISSUERS_VARIABLE, "[]"))),
    exposure: {
      gatewayApi: flagSetting("GATEWAY_API_ENABLED", false),
      allowedAnnotations: listSetting("CLADDING_EXPOSE_ANNOTATIONS"),
      tlsSecrets: tlsSecrets("CLADDING_EXPOSE_TLS_SECRETS"),
      requireOwnership: flagSetting("CLADDING_EXPOSE_REQUIRE_OWNERSHIP", true),
    },
    maxConnections: countSetting("CLADDING_ROUTER_MAX_CONNECTIONS", 20_000),
    maxRoutesPerTenant: countSetting("CLADDING_MAX_ROUTES_PER_TENANT", 20_000),
    routeHoldMs: secondsSetting("CLADDING_ROUTE_HOLD", 600) * SECOND,
    lingerMs: secondsSetting("CLADDING_ROUTER_LINGER", 0) * SECOND,
    drainMs: secondsSetting("GRACEFUL_SHUTDOWN_TIMEOUT", 30) * SECOND,
  };
}

function tokenSettings(): TokenSettings {
  return {
    loginPath: textSetting("CLADDING_JWT_LOGIN_PATH", "/auth/login"),
    lifetimeMs: secondsSetting("CLADDING_JWT_LIFETIME", 120) * SECOND,
    issuer: textSetting("CLADDING_JWT_ISSUER", "fission"),
    login: mountedLogin(mountedPath(LOGIN_DIR)),
  };
}

function tlsSecrets(name: string): Record<string, string[]> {
  const invalid = new UserError(`${name} must be a JSON object of Secrets' names to lists of tenants.`);
  const secrets = parseJson(textSetting(name, "{}"));
  if (!isRecord(secrets)) throw invalid;
  return Object.fromEntries(
    Object.entries(secrets).map(([secret, tenants]) => {
      if (!Array.isArray(tenants)) throw invalid;
      return [secret, tenants.map(String)];
    }),
  );
}

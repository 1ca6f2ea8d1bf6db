/**
 * Issues and verifies the MCP endpoint's bearer tokens. A token is signed with a tenant's key or with the
 * router's.
 */

import { createHmac } from "node:crypto";
import { decodeProtectedHeader, errors, jwtVerify, SignJWT } from "jose";
import { HttpError } from "../base/http-server.ts";

/** The tenants whose tools a caller may see and call. */
export type ToolScope = "all" | string[];

export interface TokenKeys {
  /** The router's signing key, if router authentication is on. */
  signingKey?: () => Buffer;
  /** A tenant's storage keys, which its members hold. */
  tenantKeys?: (tenant: string) => Buffer[];
}

const TENANT_KEY_ID = /^tenant:([a-z0-9-]{1,63})$/;
const CHECKS = { algorithms: ["HS256", "HS384", "HS512"], requiredClaims: ["exp"] };

export function tenantToken(tenant: string, storageKey: Buffer, expires: Date): Promise<string> {
  return new SignJWT()
    .setProtectedHeader({ alg: "HS256", typ: "JWT", kid: `tenant:${tenant}` })
    .setExpirationTime(expires)
    .sign(tokenKey(storageKey));
}

/** Verifies a token and returns its scope. It throws a 401 for a token that is not valid. */
export async function scopeOfToken(token: string, { signingKey, tenantKeys }: TokenKeys): Promise<ToolScope> {
  const tenant = tenantOf(token);
  const keys = tenant ? tenantKeys?.(tenant).map(tokenKey) : signingKey && [signingKey()];
  for (const key of keys ?? []) {
    const verified = await jwtVerify(token, key, CHECKS).catch((error: unknown) => {
      if (error instanceof errors.JWTExpired) throw new HttpError(401, "The token has expired.");
      if (error instanceof errors.JWTClaimValidationFailed)
        throw new HttpError(401, `The token's claim "${error.claim}" is missing or does not hold.`);
    });
    // A tenant can write any claim into its own token, so its scope comes from its key alone.
    if (verified) return tenant ? [tenant] : claimedScope(verified.payload.allowed_namespaces);
  }
  throw new HttpError(401, "The token is signed with no key that is accepted here. Was its key rotated?");
}

function tenantOf(token: string): string | undefined {
  try {
    return TENANT_KEY_ID.exec(String(decodeProtectedHeader(token).kid))?.[1];
  } catch {
    return undefined;
  }
}

/** Derives a separate key for tokens, so that a storage signature cannot be used as a token's. */
function tokenKey(storageKey: Buffer): Buffer {
  return createHmac("sha256", storageKey).update("cladding-mcp-v1").digest();
}

function claimedScope(claim: unknown): ToolScope {
  const names = [claim ?? []].flat();
  if (!names.every((name) => typeof name === "string"))
    throw new HttpError(401, 'The claim "allowed_namespaces" must be "*" or a list of namespaces.');
  return names.includes("*") ? "all" : [...new Set(names)];
}

/**
 * Issues and verifies function tokens. A token proves to the router that its holder is one function of one tenant.
 * No other service accepts it, and the tenant's key cannot be computed from it.
 */

import { createHmac, timingSafeEqual } from "node:crypto";
import { MINUTE, SECOND } from "../base/time.ts";

export const TOKEN_LIFETIME_MS = 10 * MINUTE;

/** `TENANT/FUNCTION/EXPIRY/SIGNATURE`, with the expiry in Unix seconds. */
const TOKEN = /^(([a-z0-9-]{1,63})\/([a-z0-9.-]{1,253})\/(\d{1,12}))\/([0-9a-f]{64})$/;

export interface TokenClaims {
  fn: { namespace: string; name: string };
  /** In milliseconds since 1970. */
  expiresAt: number;
}

export function issueFunctionToken(
  fetcherKey: Buffer,
  { namespace, name }: TokenClaims["fn"],
  now = Date.now(),
): string {
  const claims = `${namespace}/${name}/${Math.floor((now + TOKEN_LIFETIME_MS) / SECOND)}`;
  return `${claims}/${signatureOf(fetcherKey, claims).toString("hex")}`;
}

/** Returns a token's claims if one of its tenant's fetcher keys has signed it. It does not check the expiry. */
export function verifiedClaims(
  token: string,
  fetcherKeysOf: (tenant: string) => Buffer[],
): TokenClaims | undefined {
  const [, claims, namespace = "", name = "", expiry, signature = ""] = TOKEN.exec(token) ?? [];
  if (!claims) return undefined;
  const given = Buffer.from(signature, "hex");
  return fetcherKeysOf(namespace).some((key) => timingSafeEqual(signatureOf(key, claims), given))
    ? { fn: { namespace, name }, expiresAt: Number(expiry) * SECOND }
    : undefined;
}

/** Tokens have a key of their own, so that no token is also the signature of a request. */
function signatureOf(fetcherKey: Buffer, claims: string): Buffer {
  const key = createHmac("sha256", fetcherKey).update("cladding-function-token-v1").digest();
  return createHmac("sha256", key).update(claims).digest();
}

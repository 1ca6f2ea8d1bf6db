/** Signs internal requests with HMAC-SHA256, in Fission's format. */

import { createHmac } from "node:crypto";
import { sha256 } from "../base/data.ts";
import type { HttpRequest } from "../base/http-client.ts";

export const TIMESTAMP_HEADER = "x-fission-auth-timestamp";
export const SIGNATURE_HEADER = "x-fission-auth-signature";
export const NAMESPACE_HEADER = "x-fission-auth-namespace";
/** The digest of an upload's body. It lets storage check the signature before it reads the body. */
export const BODY_DIGEST_HEADER = "x-cladding-body-sha256";

export interface SignedFields {
  method: string;
  /** The escaped path and query, exactly as sent. */
  target: string;
  bodySha256: string;
  /** Unix seconds. */
  timestamp: number;
  /**
   * An optional fifth field that binds the signature to a tenant. Storage and the router's internal listener
   * use it.
   */
  namespace?: string;
}

export interface Signer {
  /** Absent when internal authentication is off. Requests are then not signed. */
  key: Buffer | undefined;
  namespace?: string;
}

export function signature(
  key: Buffer,
  { method, target, bodySha256, timestamp, namespace }: SignedFields,
): string {
  const fields = [
    method,
    target,
    bodySha256,
    timestamp - (timestamp % 60),
    ...(namespace ? [namespace] : []),
  ];
  return createHmac("sha256", key).update(fields.join("\n")).digest("hex");
}

/** Returns the signature headers, for a streamed body that the caller has already hashed. */
export function authHeaders(
  { key, namespace }: Signer,
  request: Pick<SignedFields, "method" | "target" | "bodySha256">,
  timestamp = Math.floor(Date.now() / 1000),
): Record<string, string> {
  return {
    ...(namespace && { [NAMESPACE_HEADER]: namespace }),
    ...(key && {
      [TIMESTAMP_HEADER]: String(timestamp),
      [SIGNATURE_HEADER]: signature(key, { ...request, timestamp, namespace }),
    }),
  };
}

/** Returns the request with a signature. A signature is valid for a minute, so sign each attempt again. */
export function signed(signer: Signer, request: HttpRequest & { body?: string | Buffer }): HttpRequest {
  const message = {
    method: request.method ?? "GET",
    target: request.target,
    bodySha256: sha256(request.body ?? ""),
  };
  return { ...request, headers: { ...request.headers, ...authHeaders(signer, message) } };
}

export function signedPost(
  key: Buffer | undefined,
  target: string,
  value: unknown,
  signal: AbortSignal,
): HttpRequest {
  const headers = { "content-type": "application/json" };
  return signed({ key }, { method: "POST", target, headers, body: JSON.stringify(value), signal });
}

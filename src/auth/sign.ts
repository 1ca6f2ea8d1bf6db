import { createHmac } from "node:crypto";
import { sha256 } from "../base/data.ts";
import type { HttpRequest } from "../base/http-client.ts";

export const TIMESTAMP_HEADER = "x-fission-auth-timestamp";
export const SIGNATURE_HEADER = "x-fission-auth-signature";
export const NAMESPACE_HEADER = "x-fission-auth-namespace";
/** Of an upload's body. With it, storage can check the signature before it takes a byte. */
export const BODY_DIGEST_HEADER = "x-cladding-body-sha256";

export interface Message {
  method: string;
  /** The escaped path and query, exactly as sent. */
  target: string;
  bodySha256: string;
  /** Unix seconds. */
  timestamp: number;
  /** The fifth field, which binds the signature to a tenant. Used toward storagesvc and the router's internal listener. */
  namespace?: string;
}

export interface Signer {
  /** Absent when internal authentication is off: nothing is signed then. */
  key: Buffer | undefined;
  namespace?: string;
}

export function signature(
  key: Buffer,
  { method, target, bodySha256, timestamp, namespace }: Message,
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

/** For a body that is streamed: the caller has hashed it in a pass of its own. */
export function authHeaders(
  { key, namespace }: Signer,
  request: Pick<Message, "method" | "target" | "bodySha256">,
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

/** A signature is good for a minute, so sign each attempt afresh. */
export function signed(signer: Signer, call: HttpRequest & { body?: string | Buffer }): HttpRequest {
  const request = { method: call.method ?? "GET", target: call.target, bodySha256: sha256(call.body ?? "") };
  return { ...call, headers: { ...call.headers, ...authHeaders(signer, request) } };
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

/** Verifies the signatures of internal requests. */

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { isRecord, parseJson } from "../base/data.ts";
import { bodyOf, HttpError } from "../base/http-server.ts";
import { MIB, readLimited } from "../base/streams.ts";
import type { Keys } from "./keyring.ts";
import { signature, SIGNATURE_HEADER, TIMESTAMP_HEADER } from "./sign.ts";
import { authFailures, unverifiedRequests } from "./metrics.ts";

/** A key that a request may have been signed with. With `namespace`, the signature covers five fields. */
export interface Candidate {
  key: Buffer;
  namespace?: string;
}

const MAX_SKEW_SECONDS = 60;

/**
 * Checks one request's signature. Pass the body to `update`, and do not act on the request until `match` has
 * returned.
 */
export class Verification {
  readonly #hash = createHash("sha256");
  readonly #request: { method: string; target: string; timestamp: number };
  readonly #given: Buffer;

  /** Throws a 401 if the headers are missing or too old, so that the body of such a request is never read. */
  constructor(
    { method = "", url = "/", headers }: Pick<IncomingMessage, "method" | "url" | "headers">,
    now = Date.now(),
  ) {
    const [timestamp, given] = [headers[TIMESTAMP_HEADER], headers[SIGNATURE_HEADER]];
    if (typeof timestamp !== "string" || typeof given !== "string" || !/^\d+$/.test(timestamp)) {
      authFailures.add("unsigned");
      throw new HttpError(401, "The request is not signed.");
    }
    if (Math.abs(Math.floor(now / 1000) - Number(timestamp)) > MAX_SKEW_SECONDS) {
      authFailures.add("stale");
      throw new HttpError(
        401,
        `The signature's time is more than ${MAX_SKEW_SECONDS} s off. Check both clocks.`,
      );
    }
    this.#request = { method, target: url, timestamp: Number(timestamp) };
    this.#given = Buffer.from(given);
  }

  update(chunk: Buffer): this {
    this.#hash.update(chunk);
    return this;
  }

  /**
   * Returns the candidate that signed the request, or throws a 401. Every candidate is compared, in constant
   * time. If `bodySha256` comes from the sender, the caller must still check the body against it.
   */
  match<C extends Candidate>(candidates: C[], bodySha256 = this.#hash.digest("hex")): C {
    const message = { ...this.#request, bodySha256 };
    const [match] = candidates.filter(({ key, namespace }) => {
      const expected = Buffer.from(signature(key, { ...message, namespace }));
      return expected.length === this.#given.length && timingSafeEqual(expected, this.#given);
    });
    if (match) return match;
    authFailures.add("bad_signature");
    throw new HttpError(401, "The signature matches no key that this service accepts.");
  }
}

/**
 * Starts a verification, or returns `undefined` if the request needs none. `keys` is absent only if internal
 * authentication is off.
 */
export function verificationOf(request: IncomingMessage, keys: Keys | undefined): Verification | undefined {
  if (keys && !(keys.acceptsUnsigned && request.headers[SIGNATURE_HEADER] === undefined))
    return new Verification(request);
  unverifiedRequests.add(keys ? "accept_unsigned" : "auth_off");
  return undefined;
}

/** Returns a request's body, after checking that it was signed with one of `keys`. */
export async function verifiedBody(
  request: IncomingMessage,
  keys: Keys | undefined,
  limit = MIB,
): Promise<Buffer> {
  const verification = verificationOf(request, keys);
  const body = await readLimited(bodyOf(request), limit);
  if (keys) verification?.update(body).match(keys.map((key) => ({ key })));
  return body;
}

export async function verifiedJson(
  request: IncomingMessage,
  keys: Keys | undefined,
): Promise<Record<string, unknown>> {
  const value = parseJson(await verifiedBody(request, keys));
  if (!isRecord(value)) throw new HttpError(400, "The body must be a JSON object.");
  return value;
}

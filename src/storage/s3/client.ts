import { AwsV4Signer } from "aws4fetch";
import { sha256 } from "../../base/data.ts";
import { isSuccess, retrying, type Answer } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import type { Credentials, Keys } from "./credentials.ts";
import { exchange, refusal, ServiceError, textFrom } from "./exchange.ts";

/** Content that passes through once, so that its request can be neither repeated nor signed with its digest. */
export interface Passing {
  length: number;
  chunks: AsyncIterable<Buffer>;
}

export interface S3Request {
  method?: string;
  /** Absent for a request to the bucket itself. */
  key?: string;
  query?: Record<string, string | undefined>;
  body?: string | Buffer | Passing;
}

export interface Bucket {
  /** With the bucket's name in its host or its path, and no slash after that. */
  url: string;
  region: string;
  /** For how long a request is repeated while S3 fails or cannot be reached. */
  patienceMs?: number;
}

const STALE_KEYS = ["ExpiredToken", "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId"];

export function hasReason(error: unknown, ...reasons: string[]): boolean {
  return error instanceof ServiceError && reasons.includes(error.reason ?? "");
}

/** For `.catch()`: these reasons become `undefined`, and any other error stays one. */
export function ignoreReason(...reasons: string[]): (error: unknown) => undefined {
  return (error) => {
    if (hasReason(error, ...reasons)) return undefined;
    throw error;
  };
}

function isPassing(error: unknown): boolean {
  if (!(error instanceof ServiceError)) return false;
  const { status = 500 } = error;
  // 507 is a full disk.
  return [429, 500, 502, 503, 504].includes(status) || hasReason(error, "RequestTimeout", "InternalError");
}

/** Signed requests to one bucket. Any answer but a success is thrown as a `ServiceError`. */
export class S3Client {
  readonly #bucket: Bucket;
  readonly #credentials: Credentials;

  constructor(bucket: Bucket, credentials: Credentials) {
    this.#bucket = bucket;
    this.#credentials = credentials;
  }

  /** The caller must read or destroy the answer's body. */
  stream(request: S3Request): Promise<Answer> {
    return this.#patiently(request, (url) => this.#authorized(url, request));
  }

  send(request: S3Request): Promise<{ headers: Answer["headers"]; text: string }> {
    return this.#patiently(request, async (url) => {
      const answer = await this.#authorized(url, request);
      const text = await textFrom(url, answer, 16 * MIB);
      // A request that takes long is answered with 200 at once, and its failure comes in the body.
      if (/^(<\?xml.*?\?>)?\s*<Error[ >]/.test(text)) throw refusal(url, answer, text);
      return { headers: answer.headers, text };
    });
  }

  #patiently<T>({ key = "", query = {}, body }: S3Request, attempt: (url: URL) => Promise<T>): Promise<T> {
    const path = key.split("/").map(encodeURIComponent).join("/");
    const url = new URL(`${this.#bucket.url}/${path}`);
    // Not URLSearchParams, whose + for a space S3 would sign differently.
    url.search = Object.entries(query)
      .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${encodeURIComponent(value)}`))
      .join("&");
    if (passes(body)) return attempt(url);
    return retrying(() => attempt(url), { patienceMs: this.#bucket.patienceMs ?? 10 * SECOND, isPassing });
  }

  async #authorized(url: URL, request: S3Request): Promise<Answer> {
    const keys = await this.#credentials.get();
    try {
      return await this.#signed(url, request, keys);
    } catch (error) {
      // A refusal of HEAD has no body to give the reason in.
      const isMute = error instanceof ServiceError && !error.reason && [400, 403].includes(error.status ?? 0);
      const canRenew = (isMute || hasReason(error, ...STALE_KEYS)) && this.#credentials.discard(keys);
      if (!canRenew || passes(request.body)) throw error;
      return this.#signed(url, request, await this.#credentials.get());
    }
  }

  async #signed(url: URL, { method = "GET", body = "" }: S3Request, keys: Keys): Promise<Answer> {
    const [content, length, digest] = passes(body)
      ? [body.chunks, body.length, "UNSIGNED-PAYLOAD"]
      : [body, Buffer.byteLength(body), sha256(body)];
    const { headers } = await new AwsV4Signer({
      ...keys,
      method,
      url: url.href,
      headers: { "x-amz-content-sha256": digest },
      service: "s3",
      region: this.#bucket.region,
    }).sign();

    const answer = await exchange(url, {
      method,
      headers: { ...Object.fromEntries(headers), "content-length": String(length) },
      body: content,
    });
    if (isSuccess(answer)) return answer;
    throw refusal(url, answer, await textFrom(url, answer));
  }
}

function passes(body: S3Request["body"]): body is Passing {
  return typeof body === "object" && !Buffer.isBuffer(body);
}

import { Agent as HttpAgent, request as httpRequest } from "node:http";
import { Agent as HttpsAgent, request as httpsRequest } from "node:https";
import { Readable } from "node:stream";
import { messageOf } from "../../base/errors.ts";
import { textOf, type Answer } from "../../base/http-client.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { StoreError } from "../store.ts";
import { textIn } from "./xml.ts";

/** A failure of S3, or of a service that gives credentials for it. */
export class ServiceError extends StoreError {
  /** Absent if there was no answer. */
  readonly status?: number;
  /** The service's own name for it, such as `NoSuchKey`. */
  readonly reason?: string;

  constructor(message: string, details: ErrorOptions & { status?: number; reason?: string } = {}) {
    super(message, details);
    this.status = details.status;
    this.reason = details.reason;
  }
}

export interface Outgoing {
  method?: string;
  headers?: Record<string, string>;
  body?: string | Buffer | AsyncIterable<Buffer>;
}

const SILENCE_MS = MINUTE;
const pooling = { keepAlive: true, timeout: 4 * SECOND };
const [plain, secure] = [new HttpAgent(pooling), new HttpsAgent(pooling)];

/** One request. It follows no redirect, so that no credential goes anywhere else. An error of `body` stays as it is. */
export function exchange(url: URL, { method, headers, body }: Outgoing): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const [request, agent] = url.protocol === "https:" ? [httpsRequest, secure] : [httpRequest, plain];
    const outgoing = request(url, { method, headers, agent }, (incoming) => {
      // An early refusal leaves the rest of our body unwanted.
      incoming.once("close", () => outgoing.writableFinished || outgoing.destroy());
      resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, body: incoming });
    });
    outgoing.setTimeout(SILENCE_MS, () => outgoing.destroy(new Error(`silent for ${SILENCE_MS / SECOND} s`)));
    outgoing.on("error", (cause) => reject(unanswered(url, cause)));
    if (typeof body !== "object" || Buffer.isBuffer(body)) return void outgoing.end(body);

    const source = Readable.from(body, { objectMode: false }).on("error", (error) => {
      reject(error);
      outgoing.destroy();
    });
    source.pipe(outgoing).once("close", () => source.destroy());
  });
}

export function textFrom(url: URL, answer: Answer, limit?: number): Promise<string> {
  return textOf(answer, limit).catch((cause: unknown) => {
    throw unanswered(url, cause);
  });
}

/** Of the body it takes the code and the message alone, since the rest can repeat our session token. */
export function refusal(url: URL, { status, headers }: Omit<Answer, "body">, text: string): ServiceError {
  const [reason, message] = [textIn(text, "Code"), textIn(text, "Message")];
  const region = [301, 400].includes(status) && (headers["x-amz-bucket-region"] ?? textIn(text, "Region"));
  const said = [`${url.host} answered ${status}`, reason, message].filter(Boolean).join(": ");
  const hint = region ? ` (the bucket's region is ${String(region)})` : "";
  return new ServiceError(said + hint, { status, reason });
}

function unanswered(url: URL, cause: unknown): ServiceError {
  return new ServiceError(`no answer from ${url.host}: ${messageOf(cause)}`, { cause });
}

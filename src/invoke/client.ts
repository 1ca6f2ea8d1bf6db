import type { IncomingHttpHeaders } from "node:http";
import { COMPONENT_HEADER } from "../api/protocol.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { signed } from "../auth/sign.ts";
import { getOrCreate, isRecord, parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { isUnreachable, textOf, type HttpResponse, type HttpClient } from "../base/http-client.ts";
import { backoff, MINUTE, SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import { createLimiter, type Limiter } from "../base/limiter.ts";
import type { Ref } from "../kube/objects.ts";

export interface Delivery {
  fn: Ref;
  method?: string;
  /** Path and query, as the function should see them. */
  subpath?: string;
  headers: Record<string, string>;
  body?: string | Buffer;
  /** How many bytes of the answer's body to keep. The default is none. */
  keep?: number;
}

export type Outcome =
  /** With `isTruncated`, the body was longer than `keep`. */
  | { result: "answered"; status: number; headers: IncomingHttpHeaders; body: Buffer; isTruncated?: boolean }
  /** The function has not seen it, so it is safe to repeat. */
  | { result: "refused"; cause: string }
  /** The function may have seen it, but gave no whole answer. */
  | { result: "broken"; cause: string };

export interface Patience {
  /** Ends the waiting for a turn and between attempts. No call begins after it. */
  until: AbortSignal;
  /** Ends a call that is under way. */
  signal?: AbortSignal;
  onRefusal?: (outcome: Outcome) => void;
}

/** More wait their turn, so that one tenant's triggers cannot use up our connections or memory. */
const CALLS_PER_TENANT = 64;

/** The function's own timeout is the router's business. This is for a router that has vanished. */
const LONGEST_CALL_MS = 60 * MINUTE;

/** What the router answers when a function has had no chance to, and may yet get one. */
const PASSING = [401, 404, 429, 500, 503];

const NO_TURN: Outcome = {
  result: "refused",
  cause: `The tenant's triggers have ${CALLS_PER_TENANT} calls under way, which is the limit.`,
};

/** Calls functions through the router's internal listener, each with its own tenant's key, which reaches no other's. */
export class Invoker {
  readonly #router: HttpClient;
  readonly #keys: MasterKeyring | undefined;
  readonly #tenants = new Map<string, { limiter: Limiter; calls: number }>();

  constructor(router: HttpClient, keys: MasterKeyring | undefined) {
    this.#router = router;
    this.#keys = keys;
  }

  /** One attempt, unless `until` aborts before its turn. It never rejects. */
  async call(delivery: Delivery, signal?: AbortSignal, until = signal): Promise<Outcome> {
    const { namespace } = delivery.fn;
    const tenant = getOrCreate(this.#tenants, namespace, () => ({
      limiter: createLimiter(CALLS_PER_TENANT),
      calls: 0,
    }));
    tenant.calls++;
    const attempt = () =>
      withDeadline(LONGEST_CALL_MS, signal, (limit) => this.#send(delivery, limit)).catch(
        (error: unknown): Outcome => ({
          result: isUnreachable(error) ? "refused" : "broken",
          cause: messageOf(error),
        }),
      );
    const outcome = await tenant.limiter(attempt, until).catch(() => NO_TURN);
    if (--tenant.calls === 0) this.#tenants.delete(namespace);
    return outcome;
  }

  /** Repeats the call for as long as it is refused. It never rejects. */
  async deliver(delivery: Delivery, { until, signal, onRefusal }: Patience): Promise<Outcome> {
    for (let failures = 1; ; failures++) {
      const outcome = await this.call(delivery, signal, until);
      if (outcome.result !== "refused" || until.aborted) return outcome;
      onRefusal?.(outcome);
      await sleepOrAbort(backoff(failures, SECOND / 10, 10 * SECOND), until);
      if (until.aborted) return outcome;
    }
  }

  async #send(
    { fn, method = "POST", subpath = "", keep = 0, ...message }: Delivery,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { namespace, name } = fn;
    const signer = { key: this.#keys?.("storagesvc", namespace)[0], namespace };
    const target = `/fission-function/${namespace}/${name}${subpath}`;
    const answer = await this.#router(signed(signer, { ...message, method, target, signal }));
    const { status, headers } = answer;
    // The router removes this header from what a function sends. The status and the body alone prove nothing.
    if (["router", "executor"].includes(String(headers[COMPONENT_HEADER])) && PASSING.includes(status))
      return { result: "refused", cause: await refusalIn(answer) };
    return { result: "answered", status, headers, ...(await firstBytes(answer.body, keep)) };
  }
}

/** Reads the rest too, since to close the connection could stop a function that is still at work. */
async function firstBytes(source: AsyncIterable<Buffer>, keep: number) {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of source) {
    if (size < keep) chunks.push(chunk);
    size += chunk.length;
  }
  return { body: Buffer.concat(chunks, Math.min(size, keep)), isTruncated: size > keep };
}

async function refusalIn(answer: HttpResponse): Promise<string> {
  const text = await textOf(answer);
  const error = parseJson(text);
  return isRecord(error) ? [error.hint, error.message].filter(Boolean).join(" ") : text;
}

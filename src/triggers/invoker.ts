import type { IncomingHttpHeaders } from "node:http";
import { finished } from "node:stream/promises";
import { COMPONENT_HEADER } from "../api/protocol.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { signed } from "../auth/sign.ts";
import { getOrCreate, isRecord, parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { isUnreachable, textOf, type Answer, type Endpoint } from "../base/http-client.ts";
import { readAll } from "../base/streams.ts";
import { backoff, MINUTE, SECOND, sleep, withDeadline } from "../base/time.ts";
import { takingTurns, type Turns } from "../base/turns.ts";
import type { Ref } from "../kube/objects.ts";

export interface Delivery {
  fn: Ref;
  method?: string;
  /** Path and query, as the function should see them. */
  subpath?: string;
  headers: Record<string, string>;
  body?: string | Buffer;
  /** The largest answer to keep, in bytes. Without it, the answer's body is dropped. */
  keep?: number;
}

export type Outcome =
  | { result: "answered"; status: number; headers: IncomingHttpHeaders; body: Buffer }
  /** The function has not seen it, so it is safe to repeat. */
  | { result: "refused"; cause: string }
  /** The function may have seen it, but gave no whole answer. */
  | { result: "broken"; cause: string };

export interface Patience {
  /** Ends the waiting between attempts. */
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

/** Calls functions through the router's internal listener, each with its own tenant's key, which reaches no other's. */
export class Invoker {
  readonly #router: Endpoint;
  readonly #keys: MasterKeyring | undefined;
  readonly #tenants = new Map<string, { turns: Turns; calls: number }>();

  constructor(router: Endpoint, keys: MasterKeyring | undefined) {
    this.#router = router;
    this.#keys = keys;
  }

  /** One attempt. It never rejects. */
  async call(delivery: Delivery, signal?: AbortSignal): Promise<Outcome> {
    const { namespace } = delivery.fn;
    const tenant = getOrCreate(this.#tenants, namespace, () => ({
      turns: takingTurns(CALLS_PER_TENANT),
      calls: 0,
    }));
    tenant.calls++;
    try {
      return await tenant.turns(() =>
        withDeadline(LONGEST_CALL_MS, signal, (limit) => this.#send(delivery, limit)),
      );
    } catch (error) {
      return { result: isUnreachable(error) ? "refused" : "broken", cause: messageOf(error) };
    } finally {
      if (--tenant.calls === 0) this.#tenants.delete(namespace);
    }
  }

  /** Repeats the call for as long as it is refused. It is made at least once, and never rejects. */
  async deliver(delivery: Delivery, { until, signal, onRefusal }: Patience): Promise<Outcome> {
    for (let failures = 1; ; failures++) {
      const outcome = await this.call(delivery, signal);
      if (outcome.result !== "refused") return outcome;
      onRefusal?.(outcome);
      await sleep(backoff(failures, SECOND / 10, 10 * SECOND), until);
      if (until.aborted) return outcome;
    }
  }

  async #send(
    { fn, method = "POST", subpath = "", keep, ...message }: Delivery,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { namespace, name } = fn;
    const signer = { key: this.#keys?.("storagesvc", namespace)[0], namespace };
    const target = `/fission-function/${namespace}/${name}${subpath}`;
    const answer = await this.#router(signed(signer, { ...message, method, target, signal }));
    const { status, headers } = answer;
    if (["router", "executor"].includes(String(headers[COMPONENT_HEADER])) && PASSING.includes(status))
      return { result: "refused", cause: await refusalIn(answer) };
    if (keep === undefined) await finished(answer.body.resume());
    const body = keep === undefined ? Buffer.alloc(0) : await readAll(answer.body, keep);
    return { result: "answered", status, headers, body };
  }
}

async function refusalIn(answer: Answer): Promise<string> {
  const text = await textOf(answer);
  const error = parseJson(text);
  return isRecord(error) ? [error.hint, error.message].filter(Boolean).join(" ") : text;
}

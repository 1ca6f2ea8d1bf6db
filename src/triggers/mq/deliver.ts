import type { QueueTrigger } from "../../api/kinds.ts";
import { COMPONENT_HEADER, REQUEST_ID_HEADER } from "../../api/protocol.ts";
import { isSuccess } from "../../base/http-client.ts";
import { backoff, SECOND, sleepOrAbort } from "../../base/time.ts";
import { stalled } from "../../kube/conditions.ts";
import type { Invoker, Outcome } from "../../invoke/client.ts";
import type { Job } from "../source.ts";
import { asBuffer, type Header, type Message, type Settlement } from "./worker/protocol.ts";
import { replyHeaders, requestHeaders } from "./headers.ts";

/** With its headers, it fits the 1 MiB that both brokers take by default. */
const LARGEST_ANSWER = 1_000_000;

/** For calls that break off, whatever `maxRetries` is: a pod that is killed is not the message's fault. */
const SPARE_ATTEMPTS = 2;

/** Between attempts. What a function depends on takes seconds to come back. */
const PAUSE_MS = { first: SECOND, longest: 30 * SECOND };

export interface Limits {
  /** Ends the waiting between attempts. */
  until: AbortSignal;
  /** Ends a call that is under way. */
  signal: AbortSignal;
}

export type Settle = (message: Message, limits: Limits) => Promise<Settlement>;

export interface Settler {
  /** Calls a trigger's function until it has succeeded or its attempts are spent. A refused call is no attempt. */
  settle: Settle;
  /** For a message whose function has succeeded, with an answer that is too large for the broker. */
  answerRefused: (position: string) => Settlement;
}

export function settler(invoker: Pick<Invoker, "deliver">, job: Job<QueueTrigger>): Settler {
  const { fn, note, log } = job;
  const { spec } = job.trigger;
  const failures = new Map<string, number>();

  function withError(position: string, text: string): Settlement {
    if (!spec.errorTopic) return { settled: true };
    failures.set(text, (failures.get(text) ?? 0) + 1);
    const headers: Header[] = [
      ["MessageSource", spec.topic],
      ["MessagePosition", position],
      ["RecycleCounter", String(failures.get(text))],
    ];
    return { settled: true, reply: { topic: spec.errorTopic, headers, body: Buffer.from(text) } };
  }

  function giveUp({ position }: Message, outcome: Outcome): Settlement {
    const text =
      outcome.result === "answered"
        ? `request returned failure: ${outcome.status}`
        : `request exceed retries: ${spec.maxRetries ?? 0}`;
    log.warn("gave a message up", {
      position,
      ...(outcome.result === "answered"
        ? { cause: text, requestId: outcome.headers[REQUEST_ID_HEADER] }
        : { cause: outcome.cause }),
    });
    return withError(position, text);
  }

  /** The function has done its work, so it is not called again. */
  function dropAnswer(position: string, limit: string): Settlement {
    const cause = `its response is larger than ${limit}`;
    log.warn("dropped a function's answer", { position, cause });
    const fix = "Store large results elsewhere, and answer with a reference.";
    note(stalled("ResponseTooLarge", `The last call succeeded, but ${cause}, and was not published. ${fix}`));
    return withError(position, `request succeeded, but ${cause}`);
  }

  const settle: Settle = async (message, limits) => {
    const headers = requestHeaders(message.headers, spec);
    const delivery = {
      fn,
      headers,
      body: asBuffer(message.body),
      keep: spec.respTopic ? LARGEST_ANSWER : undefined,
    };
    let spared = 0;
    for (let attempt = 1; !limits.until.aborted; attempt++) {
      const outcome = await invoker.deliver(delivery, { ...limits, onRefusal: note });
      if (outcome.result !== "answered" && limits.until.aborted) break;
      note(outcome);
      if (outcome.result === "answered" && isSuccess(outcome)) {
        if (!spec.respTopic) return { settled: true };
        if (outcome.isTruncated) return dropAnswer(message.position, `${LARGEST_ANSWER} bytes`);
        const answer = { headers: replyHeaders(outcome.headers), body: outcome.body };
        return { settled: true, reply: { topic: spec.respTopic, ...answer, isAnswer: true } };
      }
      if (brokeOff(outcome) && spared < SPARE_ATTEMPTS) spared++;
      if (attempt - spared > (spec.maxRetries ?? 0)) return giveUp(message, outcome);
      await sleepOrAbort(backoff(attempt, PAUSE_MS.first, PAUSE_MS.longest), limits.until);
    }
    return { settled: false };
  };
  return {
    settle,
    answerRefused: (position) => dropAnswer(position, `the broker takes in ${spec.respTopic}`),
  };
}

/** Between us and the router, or between the router and the pod. */
function brokeOff(outcome: Outcome): boolean {
  return (
    outcome.result !== "answered" ||
    (outcome.status === 500 && outcome.headers[COMPONENT_HEADER] === "function")
  );
}

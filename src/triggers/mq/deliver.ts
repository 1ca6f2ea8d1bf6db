/**
 * Invokes a trigger's function with one message, and decides what to publish and whether to acknowledge the
 * message.
 */

import type { QueueTrigger } from "../../api/kinds.ts";
import { REQUEST_ID_HEADER } from "../../api/protocol.ts";
import { isSuccess } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import type { InvokeOptions, Invoker } from "../../invoke/client.ts";
import type { InvokeOutcome } from "../../invoke/request.ts";
import type { RetryPolicy } from "../../invoke/retry.ts";
import { stalled } from "../../kube/conditions.ts";
import type { TriggerRun } from "../source.ts";
import { replyHeaders, requestHeaders } from "./headers.ts";
import { asBuffer, type AckDecision, type Header, type Message } from "./worker/protocol.ts";

/** A response of this size, with its headers, fits in the 1 MiB that both brokers accept by default. */
const MAX_RESPONSE_BYTES = 1_000_000;

export type MessageHandler = (
  message: Message,
  signals: Required<Pick<InvokeOptions, "stopSignal" | "cancelSignal">>,
) => Promise<AckDecision>;

export interface MessageHandlers {
  /** Invokes the function until it succeeds, the retries are used up, or `stopSignal` aborts. */
  handleMessage: MessageHandler;
  /** Returns the decision for a message whose function succeeded with a response that is too large for the broker. */
  responseTooLarge: (position: string) => AckDecision;
}

function retryPolicyOf({ maxRetries = 0 }: QueueTrigger["spec"]): RetryPolicy {
  // A function's dependencies take seconds to recover. A killed pod is not the message's fault, so it has
  // extra retries.
  const backoff = { initialMs: SECOND, maxMs: 30 * SECOND };
  return {
    retryUntilDelivered: true,
    retries: { max: maxRetries, maxInfra: 2, onErrorStatus: true, backoff },
  };
}

export function messageHandlers(
  invoker: Pick<Invoker, "invoke">,
  run: TriggerRun<QueueTrigger>,
): MessageHandlers {
  const { target, recordOutcome: onOutcome, recordDelivery, log } = run;
  const { spec } = run.trigger;
  const policy = retryPolicyOf(spec);
  const failures = new Map<string, number>();

  function withError(position: string, text: string): AckDecision {
    if (!spec.errorTopic) return { ack: true };
    failures.set(text, (failures.get(text) ?? 0) + 1);
    const headers: Header[] = [
      ["MessageSource", spec.topic],
      ["MessagePosition", position],
      ["RecycleCounter", String(failures.get(text))],
    ];
    return { ack: true, reply: { topic: spec.errorTopic, headers, body: Buffer.from(text) } };
  }

  function giveUp({ position }: Message, outcome: InvokeOutcome): AckDecision {
    const text =
      outcome.result === "completed"
        ? `request returned failure: ${outcome.status}`
        : `request exceed retries: ${spec.maxRetries ?? 0}`;
    log.warn("gave up on a message", {
      position,
      ...(outcome.result === "completed"
        ? { cause: text, requestId: outcome.headers[REQUEST_ID_HEADER] }
        : { cause: outcome.cause }),
    });
    return withError(position, text);
  }

  /** Publishes an error in place of the response. The function has succeeded, so it is not invoked again. */
  function dropResponse(position: string, limit: string): AckDecision {
    const cause = `its response is larger than ${limit}`;
    log.warn("dropped a function's response", { position, cause });
    const fix = "Store large results elsewhere, and return a reference to them.";
    recordDelivery(
      stalled("ResponseTooLarge", `The last call succeeded, but ${cause}, and was not published. ${fix}`),
    );
    return withError(position, `request succeeded, but ${cause}`);
  }

  const handleMessage: MessageHandler = async (message, signals) => {
    const request = {
      target,
      headers: requestHeaders(message.headers, spec),
      body: asBuffer(message.body),
      maxResponseBytes: spec.respTopic ? MAX_RESPONSE_BYTES : undefined,
    };
    const { outcome, wasStopped } = await invoker.invoke(request, { policy, ...signals, onOutcome });
    if (wasStopped) return { ack: false };
    if (outcome.result !== "completed" || !isSuccess(outcome)) return giveUp(message, outcome);
    if (!spec.respTopic) return { ack: true };
    if (outcome.isTruncated) return dropResponse(message.position, `${MAX_RESPONSE_BYTES} bytes`);
    const headers = replyHeaders(outcome.headers);
    return { ack: true, reply: { topic: spec.respTopic, headers, body: outcome.body, isResponse: true } };
  };
  return {
    handleMessage,
    responseTooLarge: (position) => dropResponse(position, `the broker takes in ${spec.respTopic}`),
  };
}

/** Publishes messages to a trigger's response topic and error topic. */

import { backoff, SECOND, sleepOrAbort } from "../../../base/time.ts";
import type { ConsumerContext, Reply } from "./protocol.ts";
import { describeError } from "./errors.ts";

/**
 * Publishes the reply to the message at `position`. Returns false if the subscription stopped before the
 * broker accepted it.
 */
export type Publish = (reply: Reply, position: string) => Promise<boolean>;

interface Broker {
  publish(reply: Reply): Promise<unknown>;
  isTooLarge(error: unknown): boolean;
}

/**
 * Returns a publisher that retries until the broker accepts the reply, because the reply would otherwise be
 * lost. A response that is too large for the broker would block all later messages, so an error is published
 * instead.
 */
export function publisherWithRetry(
  broker: Broker,
  { signal, report, responseTooLarge }: ConsumerContext,
): Publish {
  return async (first, position) => {
    let failures = 0;
    for (let reply: Reply | undefined = first; reply;) {
      try {
        await broker.publish(reply);
        reply = undefined;
      } catch (error) {
        if (reply?.isResponse && broker.isTooLarge(error)) {
          reply = await responseTooLarge(position);
          continue;
        }
        report(
          `Messages are waiting, because Cladding cannot publish to ${reply?.topic}. ${describeError(error)}`,
        );
        await sleepOrAbort(backoff(++failures, SECOND / 4, 10 * SECOND), signal);
        if (signal.aborted) return false;
      }
    }
    if (failures > 0) report();
    return true;
  };
}

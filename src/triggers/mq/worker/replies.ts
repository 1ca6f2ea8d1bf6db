import { backoff, SECOND, sleepOrAbort } from "../../../base/time.ts";
import type { ConsumerContext, Reply } from "./protocol.ts";
import { describeError } from "./errors.ts";

/** Says whether the broker had the reply to the message at `position` before the subscription ended. */
export type Publish = (reply: Reply, position: string) => Promise<boolean>;

interface Broker {
  publish(reply: Reply): Promise<unknown>;
  isTooLarge(error: unknown): boolean;
}

/**
 * Tries until the broker has a reply, since to give up would be to lose it. An answer that is too large for the broker
 * would hold up every later message for ever, so an error takes its place.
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
        report(`Messages wait, because nothing can be published to ${reply?.topic}. ${describeError(error)}`);
        await sleepOrAbort(backoff(++failures, SECOND / 4, 10 * SECOND), signal);
        if (signal.aborted) return false;
      }
    }
    if (failures > 0) report();
    return true;
  };
}

import { messageOf } from "../../../base/errors.ts";
import { backoff, SECOND, sleep } from "../../../base/time.ts";
import type { Receiver, Reply } from "../broker.ts";

const HUNG_UP = "The broker closes the connection. If it is up, check tls, sasl and the client certificate.";

/** The clients wrap what happened in errors that say only that something has, so the innermost are given. */
export function explain(error: unknown): string {
  const text = [...new Set(chainOf(error).slice(-3))].map((each) => each.replace(/\.?$/, ".")).join(" ");
  return text === "Connection closed." ? HUNG_UP : text;
}

function chainOf(error: unknown): string[] {
  if (!(error instanceof Error)) return [String(error)];
  const inner: unknown = error instanceof AggregateError ? error.errors[0] : error.cause;
  if (!inner) return [messageOf(error)];
  return [...(error instanceof AggregateError ? [] : [messageOf(error)]), ...chainOf(inner)];
}

/**
 * Gives a way to publish a reply that tries until the broker has it, since to give up would be to call the function
 * again. That says whether it has succeeded before `signal` aborted.
 */
export function persistently(publish: (reply: Reply) => Promise<unknown>, { signal, report }: Receiver) {
  return async (reply: Reply): Promise<boolean> => {
    for (let failures = 1; ; failures++) {
      try {
        await publish(reply);
        if (failures > 1) report();
        return true;
      } catch (error) {
        report(`Messages wait, because nothing can be published to ${reply.topic}. ${explain(error)}`);
        await sleep(backoff(failures, SECOND / 4, 10 * SECOND), signal);
        if (signal.aborted) return false;
      }
    }
  };
}

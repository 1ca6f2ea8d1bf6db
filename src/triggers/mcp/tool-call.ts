/** Invokes a function for an MCP tool call, and turns the outcome into a tool result. */

import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import { isSuccess } from "../../base/http-client.ts";
import type { Logger } from "../../base/log.ts";
import { formatBytes, KIB, MIB } from "../../base/streams.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { RetryPolicy } from "../../invoke/retry.ts";

const MAX_RESPONSE_BYTES = MIB;
const MAX_ERROR_BYTES = 4 * KIB;

/** The limit on each replica. It leaves half of the invoker's limit for the tenant's triggers. */
const MAX_CALLS_PER_TENANT = 32;

/** The MCP client is waiting, and decides itself whether to try again. */
const RETRY_POLICY: RetryPolicy = { retryUntilDelivered: false };

export type ToolCaller = (fn: Ref, input: object, signal: AbortSignal) => Promise<CallToolResult>;

/**
 * Returns the function that calls tools. It returns a failure as a result and does not throw, so that the
 * model can read it.
 */
export function toolCaller(invoker: Pick<Invoker, "invoke">, log: Logger): ToolCaller {
  const running = new Map<string, number>();
  const count = (tenant: string, change: number) => {
    const calls = (running.get(tenant) ?? 0) + change;
    if (calls > 0) running.set(tenant, calls);
    else running.delete(tenant);
  };

  return async (fn, input, signal) => {
    if (running.get(fn.namespace) === MAX_CALLS_PER_TENANT)
      return failure(`${MAX_CALLS_PER_TENANT} calls of this tenant's tools are running. Try again later.`);
    const headers = { "Content-Type": "application/json" };
    count(fn.namespace, 1);
    const { outcome } = await invoker.invoke(
      { target: fn, headers, body: JSON.stringify(input), maxResponseBytes: MAX_RESPONSE_BYTES },
      { policy: RETRY_POLICY, stopSignal: signal, cancelSignal: signal },
    );
    count(fn.namespace, -1);

    if (outcome.result !== "completed") {
      if (!signal.aborted) log.warn("a tool call failed", { ...fn, cause: outcome.cause });
      return failure(
        outcome.result === "notDelivered"
          ? "The function cannot be called at present, and has not run. Try again later."
          : "The connection failed before the function's response was complete. The function may have run.",
      );
    }
    const { status, body } = outcome;
    if (isSuccess(outcome) && outcome.isTruncated)
      return failure(
        `The function has run and succeeded, but its response is larger than ${formatBytes(MAX_RESPONSE_BYTES)}.`,
      );
    if (isSuccess(outcome)) return { content: [{ type: "text", text: body.toString() }] };
    // The body of a 5xx response is left out, because it can contain the function's code and secrets.
    return failure(
      status < 500
        ? `The function responded with ${status}: ${body.toString("utf8", 0, MAX_ERROR_BYTES)}`
        : `The function failed with ${status}.`,
    );
  };
}

function failure(text: string): CallToolResult {
  return { isError: true, content: [{ type: "text", text }] };
}

import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import { isSuccess } from "../../base/http-client.ts";
import type { Logger } from "../../base/log.ts";
import { formatBytes, KIB, MIB } from "../../base/streams.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";

const LARGEST_ANSWER = MIB;
const LONGEST_COMPLAINT = 4 * KIB;

/** On each replica. It leaves half of the invoker's calls to the tenant's triggers. */
const CALLS_PER_TENANT = 32;

export type ToolCaller = (fn: Ref, input: object, signal: AbortSignal) => Promise<CallToolResult>;

/** A failure is a result too, so that the model can read it. */
export function toolCaller(invoker: Pick<Invoker, "call">, log: Logger): ToolCaller {
  const running = new Map<string, number>();
  const count = (tenant: string, change: number) => {
    const calls = (running.get(tenant) ?? 0) + change;
    if (calls > 0) running.set(tenant, calls);
    else running.delete(tenant);
  };

  return async (fn, input, signal) => {
    if (running.get(fn.namespace) === CALLS_PER_TENANT)
      return failure(`${CALLS_PER_TENANT} calls of this tenant's tools are running. Try again later.`);
    const headers = { "Content-Type": "application/json" };
    count(fn.namespace, 1);
    const outcome = await invoker.call(
      { fn, headers, body: JSON.stringify(input), keep: LARGEST_ANSWER },
      signal,
    );
    count(fn.namespace, -1);

    if (outcome.result !== "answered") {
      if (!signal.aborted) log.warn("a tool call failed", { ...fn, cause: outcome.cause });
      return failure(
        outcome.result === "refused"
          ? "The function cannot be called at present, and has not run. Try again later."
          : "The function's answer broke off.",
      );
    }
    const { status, body } = outcome;
    if (isSuccess(outcome) && outcome.isTruncated)
      return failure(
        `The function has run and succeeded, but its answer is larger than ${formatBytes(LARGEST_ANSWER)}.`,
      );
    if (isSuccess(outcome)) return { content: [{ type: "text", text: body.toString() }] };
    // The body of a crash can quote the function's code and secrets.
    return failure(
      status < 500
        ? `The function answered ${status}: ${body.toString("utf8", 0, LONGEST_COMPLAINT)}`
        : `The function failed with ${status}.`,
    );
  };
}

function failure(text: string): CallToolResult {
  return { isError: true, content: [{ type: "text", text }] };
}

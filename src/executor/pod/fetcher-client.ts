/** Ties the start of a pod to the request that waits for it, in logs and in traces. */
import { FETCHER_STEPS, REQUEST_ID_HEADER, SERVER_TIMING_HEADER } from "../../api/protocol.ts";
import type { HttpResponse, HttpRequest } from "../../base/http-client.ts";
import type { TraceContext, Span } from "../../base/tracing.ts";

export interface Errand {
  /** Absent when nobody waits, as for a new version. */
  cause?: TraceContext;
  span?: Span;
}

/** Sends an order to a fetcher. That gets no collector's address or key, so it reports its steps and we record them. */
export async function orderFetcher(
  { cause, span: parent }: Errand,
  send: (headers: HttpRequest["headers"]) => Promise<HttpResponse>,
): Promise<HttpResponse> {
  const startedAt = performance.now();
  const span = parent?.child("order the fetcher", { kind: "client", at: startedAt });
  const traceparent = span?.traceparent ?? cause?.traceparent;
  const answer = await send({
    ...(cause?.requestId && { [REQUEST_ID_HEADER]: cause.requestId }),
    ...(traceparent && { traceparent }),
  }).catch((error: unknown) => {
    span?.end({ error: "no_answer" });
    throw error;
  });
  if (span) recordSteps(span, String(answer.headers[SERVER_TIMING_HEADER]), startedAt);
  span?.end({ error: answer.status >= 400 ? `${answer.status}` : undefined });
  return answer;
}

/** The steps end with the answer. A tenant can have its pod say anything, so they are kept inside the call. */
function recordSteps(span: Span, report: string, earliest: number): void {
  let end = performance.now();
  for (const step of FETCHER_STEPS.toReversed()) {
    const ms = new RegExp(`\\b${step};dur=(\\d+(\\.\\d+)?)`).exec(report)?.[1];
    if (ms === undefined) continue;
    const at = Math.max(end - Number(ms), earliest);
    span.child(step, { service: "fetcher", at }).end({ at: end });
    end = at;
  }
}

/**
 * The tracing interface that components use. otlp.ts implements it, and is loaded only if there is a
 * collector.
 */

export type Attributes = Record<string, string | number | undefined>;

/** Identifies the request that caused some work. It is passed between processes. */
export interface TraceContext {
  requestId?: string;
  /** The W3C `traceparent` header. */
  traceparent?: string;
}

export interface SpanStart {
  kind?: "server" | "client";
  attributes?: Attributes;
  /** The service to record the span under, for work done by a process that has no tracer. */
  service?: string;
  /** The start time, by `performance.now()`. Default: now. */
  at?: number;
}

export interface SpanEnd {
  attributes?: Attributes;
  /** A short reason. It must not be an error message, which can quote a tenant's code. */
  error?: string;
  at?: number;
}

export interface Span {
  /** The header that makes this span the parent of the spans in another process. */
  readonly traceparent: string;
  child(name: string, start?: SpanStart): Span;
  end(end?: SpanEnd): void;
}

export interface Tracer {
  /** Starts a span. Without a valid `traceparent`, it starts a new trace. */
  start(name: string, traceparent: string | undefined, start?: SpanStart): Span;
  /** Exports the spans that are still queued. */
  close(): Promise<void>;
}

export function traceIdIn(traceparent: string | undefined): string | undefined {
  return /^[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-/.exec(traceparent ?? "")?.[1];
}

/**
 * Returns a trace context without malformed values, because they come from clients and go into headers and
 * logs.
 */
export function traceContextFrom(requestId: unknown, traceparent: unknown): TraceContext {
  const printable = (value: unknown) =>
    typeof value === "string" && /^[!-~]{1,192}$/.test(value) ? value : undefined;
  return { requestId: printable(requestId), traceparent: printable(traceparent) };
}

/** Returns the request id and the trace id as log fields. */
export function idsOf({ requestId, traceparent }: TraceContext = {}) {
  return { requestId, traceId: traceIdIn(traceparent) };
}

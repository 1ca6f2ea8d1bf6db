/** What components know of tracing. The SDK is in otlp.ts, and is loaded only when there is a collector. */

export type Attributes = Record<string, string | number | undefined>;

/** The request for whose sake something is done, as it travels between processes. */
export interface TraceContext {
  requestId?: string;
  /** The W3C header. */
  traceparent?: string;
}

export interface SpanStart {
  kind?: "server" | "client";
  attributes?: Attributes;
  /** For work that a process without a tracer has reported. */
  service?: string;
  /** By `performance.now()`. */
  at?: number;
}

export interface SpanEnd {
  attributes?: Attributes;
  /** A reason, and never a message: those can quote a tenant's code. */
  error?: string;
  at?: number;
}

export interface Span {
  /** Makes this the parent of what a callee records. */
  readonly traceparent: string;
  child(name: string, start?: SpanStart): Span;
  end(end?: SpanEnd): void;
}

export interface Tracer {
  /** Without a valid `traceparent`, it begins a trace. */
  start(name: string, traceparent: string | undefined, start?: SpanStart): Span;
  /** Sends what is left. */
  close(): Promise<void>;
}

export function traceIdIn(traceparent: string | undefined): string | undefined {
  return /^[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-/.exec(traceparent ?? "")?.[1];
}

/** Keeps only what is well-formed, since it comes from outside and goes into headers and logs. */
export function traceContextFrom(requestId: unknown, traceparent: unknown): TraceContext {
  const printable = (value: unknown) =>
    typeof value === "string" && /^[!-~]{1,192}$/.test(value) ? value : undefined;
  return { requestId: printable(requestId), traceparent: printable(traceparent) };
}

/** For a log line. */
export function idsOf({ requestId, traceparent }: TraceContext = {}) {
  return { requestId, traceId: traceIdIn(traceparent) };
}

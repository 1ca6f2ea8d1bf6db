/** Sends spans to an OpenTelemetry collector over gRPC. The exporter itself reads `OTEL_EXPORTER_OTLP_*`. */

import { defaultTextMapGetter, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import type { Context } from "@opentelemetry/api";
import { setGlobalErrorHandler, W3CTraceContextPropagator } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-grpc";
import { resourceFromAttributes } from "@opentelemetry/resources";
import {
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
  TracerProvider,
} from "@opentelemetry/sdk-trace";
import { getOrCreate } from "./data.ts";
import { UserError } from "./errors.ts";
import { throttled, type Logger } from "./log.ts";
import { MINUTE, SECOND } from "./time.ts";
import type { Span, SpanStart, Tracer } from "./tracing.ts";
import { VERSION } from "./version.ts";

export interface Sampling {
  /** The share of traces that are recorded, from 0 to 1. */
  ratio: number;
  /** Whether the sampling decision in an incoming `traceparent` overrides the ratio. */
  followsParent: boolean;
}

const KINDS = { server: SpanKind.SERVER, client: SpanKind.CLIENT };

export function otlpTracer(component: string, { ratio, followsParent }: Sampling, log: Logger): Tracer {
  const warn = throttled(log, MINUTE);
  setGlobalErrorHandler((error) => warn("", "spans were lost: the collector does not take them", { error }));

  const root = new TraceIdRatioBasedSampler(ratio);
  const sampler = followsParent ? new ParentBasedSampler({ root }) : root;
  // The processor's queue is bounded, so it drops spans while the collector is unreachable.
  const processor = new BatchSpanProcessor({
    exporter: exporter(),
    scheduledDelayMillis: SECOND,
  });
  const providers = new Map<string, TracerProvider>();
  const providerOf = (service: string) =>
    new TracerProvider({
      resource: resourceFromAttributes({ "service.name": `cladding-${service}`, "service.version": VERSION }),
      sampler,
      spanProcessors: [processor],
      spanLimits: { attributeValueLengthLimit: 512 },
    });

  const begin = (name: string, parent: Context, start: SpanStart = {}): Span => {
    const { kind, attributes, service = component, at = performance.now() } = start;
    const span = getOrCreate(providers, service, () => providerOf(service))
      .getTracer("cladding")
      .startSpan(name, { kind: kind && KINDS[kind], attributes, startTime: onWallClock(at) }, parent);
    const { traceId, spanId, traceFlags } = span.spanContext();
    return {
      traceparent: `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`,
      child: (name, start) => begin(name, trace.setSpan(ROOT_CONTEXT, span), start),
      end({ attributes = {}, error, at = performance.now() } = {}) {
        span.setAttributes({ ...attributes, "error.type": error });
        if (error) span.setStatus({ code: SpanStatusCode.ERROR });
        span.end(onWallClock(at));
      },
    };
  };

  const propagator = new W3CTraceContextPropagator();
  return {
    start: (name, traceparent, start) =>
      begin(name, propagator.extract(ROOT_CONTEXT, { traceparent }, defaultTextMapGetter), start),
    close: () => processor.shutdown().catch(() => undefined),
  };
}

function exporter(): OTLPTraceExporter {
  try {
    return new OTLPTraceExporter({ timeoutMillis: 3 * SECOND });
  } catch {
    // The exporter's own message can quote a header's value, which may be a credential.
    throw new UserError(
      "The collector's settings cannot be used. Give the endpoint as host:port, and headers in ASCII as name=value.",
    );
  }
}

let origin = performance.timeOrigin;

/**
 * Converts a `performance.now()` time to wall-clock time. `Date.now()` is too coarse for a span, and
 * `performance.timeOrigin` does not change when the system clock is set.
 */
function onWallClock(at: number): number {
  const present = Date.now() - performance.now();
  if (Math.abs(present - origin) > 2) origin = present;
  return origin + at;
}

import type { ServerResponse } from "node:http";
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry, type Metric } from "prom-client";

type Sample = readonly [labels: Record<string, string>, value: number];

/** Labels whose values we choose ourselves. Any other may hold the name of a tenant, or of something of a tenant's. */
const PUBLIC_LABELS = new Set([
  ...["component", "controller", "listener", "outcome", "reason", "service", "state", "version"],
  ...["kind", "major", "minor", "patch", "space", "type"],
]);

/** A process's Prometheus metrics. Those with labels are read at a scrape, so a series goes when its subject does. */
export class Metrics {
  readonly #registry = new Registry();

  /** Adds the figures of the process itself: CPU, memory, file descriptors and the event loop. */
  withProcess(): this {
    collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 100 });
    return this;
  }

  gauge(name: string, help: string, read: () => number | Sample[], labelNames: string[] = []): void {
    const gauge: Gauge = new Gauge({
      name,
      help,
      labelNames,
      registers: [this.#registry],
      collect() {
        const samples = read();
        gauge.reset();
        if (typeof samples === "number") gauge.set(samples);
        else for (const [labels, value] of samples) gauge.set(labels, value);
      },
    });
  }

  counter(name: string, help: string, read: () => Sample[], labelNames: string[]): void {
    const counter: Counter = new Counter({
      name,
      help,
      labelNames,
      registers: [this.#registry],
      collect() {
        counter.reset();
        for (const [labels, value] of read()) counter.inc(labels, value);
      },
    });
  }

  /** Gives the function that records a duration in seconds. */
  histogram(name: string, help: string): (seconds: number) => void {
    const histogram = new Histogram({ name, help, registers: [this.#registry] });
    return (seconds) => histogram.observe(seconds);
  }

  /** For what is recorded as it happens. The caller removes a series when its subject goes. */
  labelledHistogram(name: string, help: string, labelNames: string[], buckets?: number[]): Histogram {
    return new Histogram({
      name,
      help,
      labelNames,
      ...(buckets && { buckets }),
      registers: [this.#registry],
    });
  }

  async send(response: ServerResponse, which: "all" | "public"): Promise<void> {
    // Only under --expose-gc, which is how to see what the heap really holds.
    // Twice, since the buffers that one collection frees are counted until the next.
    globalThis.gc?.();
    globalThis.gc?.();
    const text = await (which === "all" ? this.#registry : this.#publicRegistry()).metrics();
    response.writeHead(200, { "content-type": this.#registry.contentType }).end(text);
  }

  #publicRegistry(): Registry {
    const registry = new Registry();
    for (const metric of this.#registry.getMetricsAsArray() as unknown as (Metric & {
      labelNames: string[];
    })[])
      if (metric.labelNames.every((name) => PUBLIC_LABELS.has(name))) registry.registerMetric(metric);
    return registry;
  }
}

/** A process's Prometheus registry, with a public subset that reveals nothing about tenants. */

import type { ServerResponse } from "node:http";
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry, type Metric } from "prom-client";
import type { Durations } from "./histogram.ts";

type Sample = readonly [labels: Record<string, string>, value: number];

/**
 * The labels whose values Cladding chooses. Any other label may hold the name of a tenant or of its objects.
 */
const PUBLIC_LABELS = new Set([
  ...["component", "controller", "listener", "outcome", "reason", "service", "state", "version"],
  ...["kind", "major", "minor", "patch", "space", "type"],
]);

/**
 * A process's metrics. Gauges and counters are read at each scrape, so a series disappears with its subject.
 */
export class Metrics {
  readonly #registry = new Registry();

  /** Adds the process's own metrics: CPU, memory, file descriptors and event loop lag. */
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

  /** Registers a histogram, and returns the function that records a duration in seconds. */
  histogram(name: string, help: string): (seconds: number) => void {
    const histogram = new Histogram({ name, help, registers: [this.#registry] });
    return (seconds) => histogram.observe(seconds);
  }

  /** Registers a histogram of requests. Like a counter, it is read at each scrape. */
  durations(
    name: string,
    help: string,
    read: () => { labels: Sample[0]; durations: Durations }[],
    labelNames: string[],
  ): void {
    const get = () => ({
      name,
      help,
      type: "histogram",
      values: read().flatMap(({ labels, durations }) => durations.samples(name, labels)),
    });
    this.#registry.registerMetric({ name, labelNames, get } as unknown as Metric);
  }

  /** Registers a histogram with labels. The caller must remove a series when its subject is deleted. */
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
    // `gc` exists only under --expose-gc, which memory tests use to measure the live heap. It runs twice,
    // because the buffers that one collection frees are still counted until the next.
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

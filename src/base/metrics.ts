import type { ServerResponse } from "node:http";
import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from "prom-client";

type Sample = readonly [labels: Record<string, string>, value: number];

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

  async send(response: ServerResponse): Promise<void> {
    // Only under --expose-gc, which is how to see what the heap really holds.
    // Twice, since the buffers that one collection frees are counted until the next.
    globalThis.gc?.();
    globalThis.gc?.();
    const text = await this.#registry.metrics();
    response.writeHead(200, { "content-type": this.#registry.contentType }).end(text);
  }
}

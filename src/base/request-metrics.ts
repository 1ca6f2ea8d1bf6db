/** The `http_requests_*` metrics of a server, under the names that Fission uses. */

import { STATUS_CODES, type ServerResponse } from "node:http";
import { getOrCreate } from "./data.ts";
import { Durations } from "./histogram.ts";
import { splitTarget, statusOf, onResponseClosed, type Handler } from "./http-server.ts";
import type { Metrics } from "./metrics.ts";
import { SECOND } from "./time.ts";

/**
 * Limits the number of series, because tenants choose the paths. Past it, the oldest idle series is removed.
 */
const MAX_SERIES = 1000;

interface Series {
  labels: { path: string; method: string };
  inFlight: number;
  /** By status. 0 stands for every status that HTTP does not define. */
  byCode: Map<number, number>;
  durations: Durations;
}

/** Counts and times a server's requests, from their start to their last byte. */
export class RequestMetrics {
  readonly #series = new Map<string, Series>();

  constructor(metrics: Metrics) {
    const labels = ["path", "method"];
    const all = () => [...this.#series.values()];
    metrics.counter(
      "http_requests_total",
      "Completed requests.",
      () =>
        all().flatMap(({ labels, byCode }) =>
          [...byCode].map(([code, n]) => [{ ...labels, code: String(code || "other") }, n]),
        ),
      [...labels, "code"],
    );
    metrics.gauge(
      "http_requests_in_flight",
      "Requests in flight.",
      () => all().map(({ labels, inFlight }) => [labels, inFlight]),
      labels,
    );
    metrics.durations("http_requests_duration_seconds", "The duration of requests, in seconds.", all, labels);
  }

  /** Counts one request, and returns when it began. `path` must be a route's pattern, and never the client's path. */
  count(path: string, response: ServerResponse): number {
    const { method = "" } = response.req;
    const series = getOrCreate(this.#series, `${method} ${path}`, () => this.#open({ path, method }));
    const startedAt = performance.now();
    series.inFlight++;
    onResponseClosed(response, () => {
      const status = statusOf(response);
      const code = status in STATUS_CODES || !response.headersSent ? status : 0;
      series.inFlight--;
      series.byCode.set(code, (series.byCode.get(code) ?? 0) + 1);
      series.durations.observe((performance.now() - startedAt) / SECOND);
    });
    return startedAt;
  }

  /** Removes the series of a route that has been deleted, unless it has requests in flight. */
  forget(path: string, method: string): void {
    const series = this.#series.get(`${method} ${path}`);
    if (series?.inFlight === 0) this.#series.delete(`${method} ${path}`);
  }

  /** Wraps the handler of a server with fixed paths. Requests for other paths are not counted. */
  counting(paths: string[], handler: Handler): Handler {
    return (request, response) => {
      const { path } = splitTarget(request.url);
      if (paths.includes(path)) this.count(path, response);
      return handler(request, response);
    };
  }

  #open(labels: Series["labels"]): Series {
    for (const { labels: oldest } of this.#series.values()) {
      if (this.#series.size < MAX_SERIES) break;
      this.forget(oldest.path, oldest.method);
    }
    return { labels, inFlight: 0, byCode: new Map(), durations: new Durations() };
  }
}

/** The Prometheus metrics that every controller has: its queue depth, and the count and duration of its reconciles. */

import { getOrCreate } from "../base/data.ts";
import type { Metrics } from "../base/metrics.ts";
import { SECOND } from "../base/time.ts";

interface ControllerStats {
  depth: () => number;
  success: number;
  error: number;
  seconds: number;
}

/** A metric can be registered only once, so the controllers of a process share one map. */
const statsByRegistry = new WeakMap<Metrics, Map<string, ControllerStats>>();

/** Adds a controller to `metrics`, and returns the function that runs and records one of its reconciles. */
export function controllerMetrics(metrics: Metrics, name: string, depth: () => number) {
  const stats: ControllerStats = { depth, success: 0, error: 0, seconds: 0 };
  getOrCreate(statsByRegistry, metrics, () => register(metrics)).set(name, stats);

  return async <T>(reconcile: () => Promise<T>): Promise<T> => {
    const startedAt = performance.now();
    try {
      const result = await reconcile();
      stats.success++;
      return result;
    } catch (error) {
      stats.error++;
      throw error;
    } finally {
      stats.seconds += (performance.now() - startedAt) / SECOND;
    }
  };
}

function register(metrics: Metrics): Map<string, ControllerStats> {
  const all = new Map<string, ControllerStats>();
  const samples = (read: (stats: ControllerStats) => number, labels = {}) =>
    [...all].map(([controller, stats]) => [{ controller, ...labels }, read(stats)] as const);

  metrics.gauge(
    "cladding_controller_queue_depth",
    "Keys that wait to be reconciled.",
    () => samples(({ depth }) => depth()),
    ["controller"],
  );
  metrics.counter(
    "cladding_controller_reconciles_total",
    "Reconciles that have ended. One with the outcome error is retried.",
    () =>
      (["success", "error"] as const).flatMap((outcome) => samples((stats) => stats[outcome], { outcome })),
    ["controller", "outcome"],
  );
  metrics.counter(
    "cladding_controller_reconcile_seconds_total",
    "Time spent in reconciles.",
    () => samples(({ seconds }) => seconds),
    ["controller"],
  );
  return all;
}

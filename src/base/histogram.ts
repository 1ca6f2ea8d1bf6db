/** A histogram whose series belong to its caller. prom-client's would look a series up by its labels at each observation. */

/** The upper bounds that Prometheus' clients use by default, in seconds. */
const BOUNDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

/** The observations of one series. */
export class Durations {
  /** They are not cumulative, and the last has no upper bound. */
  readonly #counts = Array<number>(BOUNDS.length + 1).fill(0);
  #sum = 0;

  observe(seconds: number): void {
    let bucket = 0;
    while (seconds > (BOUNDS[bucket] ?? Infinity)) bucket++;
    this.#counts[bucket] = (this.#counts[bucket] ?? 0) + 1;
    this.#sum += seconds;
  }

  /** Returns the samples in the form that prom-client's registry prints. */
  samples(name: string, labels: Record<string, string>) {
    let total = 0;
    const buckets = this.#counts.map((count, i) => ({
      metricName: `${name}_bucket`,
      labels: { le: BOUNDS[i] ?? "+Inf", ...labels },
      value: (total += count),
    }));
    const totals = Object.entries({ sum: this.#sum, count: total }).map(([part, value]) => ({
      metricName: `${name}_${part}`,
      labels,
      value,
    }));
    return total === 0 ? [] : [...buckets, ...totals];
  }
}

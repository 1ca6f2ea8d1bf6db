/** The pruner's Prometheus metrics. None has a tenant label. */

import type { Metrics } from "../../base/metrics.ts";
import { bytesIn, type Archive } from "../store.ts";

const STATES = ["used", "uploaded", "quarantined", "kept", "former", "unscoped"] as const;
export type ArchiveState = (typeof STATES)[number];

export class PrunerMetrics {
  /** The archives by state, as of the last round. It is empty on a replica that is not the leader. */
  archives = new Map<ArchiveState, Archive[]>();
  readonly rounds = { complete: 0, partial: 0, failed: 0 };
  readonly pruned = { archives: 0, bytes: 0 };

  constructor(metrics: Metrics) {
    const byState = (measure: (archives: Archive[]) => number) => () =>
      STATES.map((state) => [{ state }, measure(this.archives.get(state) ?? [])] as const);
    metrics.gauge(
      "cladding_archives",
      "Archives by state, as of the pruner's last round.",
      byState(({ length }) => length),
      ["state"],
    );
    metrics.gauge(
      "cladding_archive_bytes",
      "Size of the archives by state, as of the pruner's last round.",
      byState(bytesIn),
      ["state"],
    );
    const all = () => [...this.archives.values()].flat();
    metrics.gauge("fission_archives", "The sum of cladding_archives.", () => all().length);
    metrics.gauge("fission_archive_memory_bytes", "The sum of cladding_archive_bytes.", () => bytesIn(all()));
    metrics.counter(
      "cladding_prune_rounds_total",
      "Rounds of the pruner. A partial round could not check some tenants, and a failed round checked none.",
      () => Object.entries(this.rounds).map(([result, count]) => [{ result }, count]),
      ["result"],
    );
    metrics.counter(
      "cladding_pruned_archives_total",
      "Archives deleted at the end of their quarantine.",
      () => [[{}, this.pruned.archives]],
      [],
    );
    metrics.counter(
      "cladding_pruned_bytes_total",
      "Size of the archives that were deleted at the end of their quarantine.",
      () => [[{}, this.pruned.bytes]],
      [],
    );
  }
}

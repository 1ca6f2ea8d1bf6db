/** The pruner's Prometheus metrics. None has a tenant label. */

import type { Metrics } from "../../base/metrics.ts";
import { bytesIn, type ArchiveInfo } from "../store.ts";

const STATES = ["used", "uploaded", "quarantined", "kept", "former", "unscoped"] as const;
export type ArchiveState = (typeof STATES)[number];

export class PrunerMetrics {
  /** The archives by state, as of the last round. It is empty on a replica that is not the leader. */
  archives = new Map<ArchiveState, ArchiveInfo[]>();
  readonly rounds = { complete: 0, partial: 0, failed: 0 };
  readonly pruned = { archives: 0, bytes: 0 };

  constructor(metrics: Metrics) {
    const gaugeByState = (name: string, help: string, measure: (archives: ArchiveInfo[]) => number) => {
      const read = () => STATES.map((state) => [{ state }, measure(this.archives.get(state) ?? [])] as const);
      metrics.gauge(name, `${help} by state, as of the pruner's last round.`, read, ["state"]);
    };
    gaugeByState("cladding_archives", "Archives", ({ length }) => length);
    gaugeByState("cladding_archive_bytes", "Size of the archives", bytesIn);
    const all = () => [...this.archives.values()].flat();
    metrics.gauge("fission_archives", "The sum of cladding_archives.", () => all().length);
    metrics.gauge("fission_archive_memory_bytes", "The sum of cladding_archive_bytes.", () => bytesIn(all()));
    metrics.counter(
      "cladding_prune_rounds_total",
      "Rounds of the pruner. A partial round could not check some tenants, and a failed round checked none.",
      () => Object.entries(this.rounds).map(([result, count]) => [{ result }, count]),
      ["result"],
    );
    const counter = (name: string, help: string, read: () => number) =>
      metrics.counter(name, `${help} deleted at the end of their quarantine.`, () => [[{}, read()]], []);
    counter("cladding_pruned_archives_total", "Archives", () => this.pruned.archives);
    counter("cladding_pruned_bytes_total", "Size of the archives", () => this.pruned.bytes);
  }
}

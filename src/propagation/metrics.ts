/** The propagator's Prometheus metrics. */

import { groupBy } from "../base/data.ts";
import type { Metrics } from "../base/metrics.ts";
import { SECOND } from "../base/time.ts";
import { keyOf, refOf, type Stored } from "../kube/objects.ts";
import { asksFor } from "./consent-annotations.ts";
import { grantErrorsOf, granteesOf } from "./link-policy.ts";
import type { ObjectIndex } from "./object-index.ts";
import { propagationSourceOf } from "./shared-kinds.ts";

/**
 * Registers the metrics, which count Secrets and ConfigMaps together. Returns the function to call after a source's data
 * has been copied to a target.
 */
export function registerMetrics(metrics: Metrics, indexes: ObjectIndex[], linkStates: () => string[]) {
  const observeLag = metrics.histogram(
    "cladding_propagation_lag_seconds",
    "Time from seeing a change of a source to having written a target.",
  );
  metrics.gauge(
    "cladding_propagation_links",
    "Secrets and ConfigMaps that ask for a source, by state: Synced, or the reason why not. Only the leader reports them.",
    () => [...groupBy(linkStates(), (state) => state)].map(([state, all]) => [{ state }, all.length]),
    ["state"],
  );
  metrics.gauge(
    "cladding_propagation_unclaimed_grants",
    "Grants whose target is missing, or does not ask for that source.",
    () => indexes.flatMap(unclaimedTargets).length,
  );
  metrics.gauge(
    "cladding_propagation_flawed_grants",
    "Annotations that are malformed or ambiguous.",
    () =>
      indexes.flatMap((index) => index.objectsWithGrants().flatMap((source) => grantErrorsOf(source, index)))
        .length,
  );
  metrics.gauge(
    "cladding_propagation_stalled_watches",
    "Namespaces in which a watch is failing.",
    () => new Set(indexes.flatMap((index) => index.stalledNamespaces())).size,
  );

  const changedAt = new WeakMap<Stored, number>();
  for (const index of indexes)
    index.objects.onChange(({ object, previous }) => {
      if (previous && index.targetsOf(refOf(object)).length > 0) changedAt.set(object, performance.now());
    });
  return (source: Stored): void => {
    const since = changedAt.get(source);
    if (since !== undefined) observeLag((performance.now() - since) / SECOND);
  };
}

function unclaimedTargets(index: ObjectIndex) {
  const sources = [
    ...index.objectsWithGrants().map(refOf),
    ...index.propagations.all().map(propagationSourceOf),
  ];
  return [...new Map(sources.map((source) => [keyOf(source), source])).values()].flatMap((source) =>
    granteesOf(source, index).filter((target) => !asksFor(index.object(target), source)),
  );
}

/** The propagator's Prometheus metrics. */

import { groupBy } from "../base/data.ts";
import type { Metrics } from "../base/metrics.ts";
import { SECOND } from "../base/time.ts";
import { keyOf, refOf, type Stored } from "../kube/objects.ts";
import { sourceRefOf } from "./consent-annotations.ts";
import { grantErrorsOf, granteesOf } from "./link-policy.ts";
import { propagationSourceOf, type SecretIndex } from "./secret-index.ts";

/** Registers the metrics, and returns the function to call after a source's data has been copied to a target. */
export function registerMetrics(metrics: Metrics, index: SecretIndex, linkStates: () => string[]) {
  const observeLag = metrics.histogram(
    "cladding_propagation_lag_seconds",
    "Time from seeing a change of a source Secret to having written a target.",
  );
  metrics.gauge(
    "cladding_propagation_links",
    "Secrets that ask for a source, by state: Synced, or the reason why not. Only the leader reports them.",
    () => [...groupBy(linkStates(), (state) => state)].map(([state, all]) => [{ state }, all.length]),
    ["state"],
  );
  metrics.gauge(
    "cladding_propagation_unclaimed_grants",
    "Grants whose target is missing, or does not ask for that source.",
    () => {
      const sources = [
        ...index.secretsWithGrants().map(refOf),
        ...index.propagations.all().map(propagationSourceOf),
      ];
      return [...new Map(sources.map((source) => [keyOf(source), source]))].flatMap(([key, source]) =>
        granteesOf(source, index).filter(
          (target) => keyOf(sourceRefOf(index.secret(target)) ?? target) !== key,
        ),
      ).length;
    },
  );
  metrics.gauge("cladding_propagation_flawed_grants", "Annotations that are malformed or ambiguous.", () =>
    index.secretsWithGrants().reduce((sum, source) => sum + grantErrorsOf(source, index).length, 0),
  );
  metrics.gauge(
    "cladding_propagation_stalled_watches",
    "Namespaces in which a watch is failing.",
    () => index.stalledNamespaces().length,
  );

  const changedAt = new WeakMap<Stored, number>();
  index.secrets.onChange(({ object, previous }) => {
    if (previous && index.targetsOf(refOf(object)).length > 0) changedAt.set(object, performance.now());
  });
  return (source: Stored): void => {
    const since = changedAt.get(source);
    if (since !== undefined) observeLag((performance.now() - since) / SECOND);
  };
}

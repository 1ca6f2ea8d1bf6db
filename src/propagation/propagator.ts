import { Port } from "../api/names.ts";
import { CONTROLLER_SERVICE, NAMESPACE_PATH } from "../api/protocol.ts";
import { withMetricsToken } from "../auth/metrics-token.ts";
import { groupBy } from "../base/data.ts";
import { httpClient, textOf } from "../base/http-client.ts";
import { debounce, SECOND, withDeadline } from "../base/time.ts";
import { withQuery } from "../kube/client.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue } from "../kube/work-queue.ts";
import type { Context, RunningComponent } from "../component/context.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { Catalog, sourceIn } from "./secret-index.ts";
import { sourceOf, sourceRefOf } from "./consent-annotations.ts";
import { Courier } from "./secret-copier.ts";
import { History } from "./link-records.ts";
import { consentOf, flawsOf, granteesOf } from "./link-policy.ts";
import { Links } from "./link-controller.ts";
import { Reporter } from "./event-recorder.ts";
import { statusReconciler } from "./status-controller.ts";

/** Keeps each target Secret's data equal to its source's, in tenants' namespaces and in `namespaces`. */
export async function startPropagator(
  context: Context,
  { namespaces, isAlone }: { namespaces: string[]; isAlone: boolean },
): Promise<RunningComponent> {
  const { kube, log, tenants, metrics } = context;
  const history = new History(context);
  const catalog = new Catalog(context, namespaces, history);
  const courier = new Courier(kube, catalog);
  let leader: { links: Links; reporter: Reporter; leaderSignal: AbortSignal } | undefined;
  const leading = () => (leader?.leaderSignal.aborted ? undefined : leader);

  const deliveries = new WorkQueue({
    reconcile: async (ref, signal) => leading()?.links.reconcile(ref, signal),
    log,
    workers: 32,
    // By whoever causes the work: the source's namespace if it has consented, and otherwise the target's.
    fairnessKey(target) {
      const source = catalog.secret(sourceRefOf(catalog.secret(target)) ?? target);
      return source && consentOf(source, target, catalog) ? refOf(source).namespace : target.namespace;
    },
  });
  const statuses = new WorkQueue({
    reconcile: async (ref, signal) => leader && statusReconciler(kube, catalog, leader.links)(ref, signal),
    log,
  });

  const revisit = (target: Stored) => deliveries.add(refOf(target));
  const outdated = new Map<string, Ref>();
  const reportSoon = debounce(() => {
    for (const source of outdated.values())
      for (const each of catalog.propagationsOf(source)) statuses.add(refOf(each));
    outdated.clear();
  }, 100);
  const onStateChange = (source: Ref) => {
    outdated.set(keyOf(source), source);
    reportSoon();
  };
  const sourceChanged = (source: Ref) => {
    catalog.targetsOf(source).forEach(revisit);
    onStateChange(source);
  };
  const told = new WeakMap<Stored, Set<string>>();
  const tellFlaws = (source: Stored, previous = source) => {
    const flaws = flawsOf(source, catalog);
    for (const flaw of flaws)
      if (!told.get(previous)?.has(flaw.message)) leading()?.reporter.tell(source, "Warning", flaw);
    if (flaws.length > 0 && leading()) told.set(source, new Set(flaws.map(({ message }) => message)));
  };
  const revisitAll = () => {
    catalog.secrets.all().filter(sourceOf).forEach(revisit);
    catalog.granting().forEach((source) => tellFlaws(source));
    catalog.propagations.all().forEach((each) => statuses.add(refOf(each)));
  };

  const changedAt = new WeakMap<Stored, number>();
  catalog.secrets.onChange(({ object, previous, deleted }) => {
    const [before, now] = [previous && sourceOf(previous), deleted ? undefined : sourceOf(object)];
    if (previous && before && JSON.stringify(before) !== JSON.stringify(now))
      leading()?.links.forget(previous, catalog.secrets.isSynced(refOf(object).namespace));
    if (now) revisit(object);
    if (!deleted && object.metadata.annotations) tellFlaws(object, previous);
    if (previous && catalog.targetsOf(refOf(object)).length > 0) changedAt.set(object, performance.now());
    sourceChanged(refOf(object));
  });
  catalog.propagations.onChange(({ object, previous, deleted }) => {
    if (deleted || object.metadata.generation !== previous?.metadata.generation)
      for (const each of [object, previous ?? object]) sourceChanged(sourceIn(each));
  });
  // These can change any link: who is enrolled, what is known, and a record that a restore has brought.
  const revisitSoon = debounce(revisitAll, 200);
  tenants.onChange(revisitSoon);
  for (const informer of [catalog.secrets, catalog.propagations]) informer.onSyncChange(revisitSoon);
  history.ledger.informer.onChange(({ previous }) => previous ?? revisitSoon());

  // We have no right to see Namespaces. The tenant controller has, but is not there when we are installed alone.
  const exists = async (name: string) => !isAlone && namespaceExists(context, name);

  const lag = metrics.histogram(
    "cladding_propagation_lag_seconds",
    "From seeing a source change to having written a target.",
  );
  describe(context, catalog, () => leading()?.links);
  await whenSynced(catalog.secrets, history.ledger.informer);

  return {
    onStartedLeading(leaderSignal) {
      const reporter = new Reporter(kube, log, leaderSignal);
      const onDelivery = (source: Stored) => {
        const since = changedAt.get(source);
        if (since !== undefined) lag((performance.now() - since) / SECOND);
      };
      leader = {
        leaderSignal,
        reporter,
        links: new Links({ catalog, courier, history, reporter, log, exists, onStateChange, onDelivery }),
      };
      history.onStartedLeading(leaderSignal);
      for (const queue of [deliveries, statuses]) queue.run(leaderSignal, []);
      revisitAll();
    },
  };
}

function namespaceExists({ addresses, controlPlane }: Context, name: string): Promise<boolean> {
  const controller = withMetricsToken(
    httpClient(addresses.service({ namespace: controlPlane, name: CONTROLLER_SERVICE }, Port.service)),
  );
  return withDeadline(5 * SECOND, undefined, async (signal) => {
    const answer = await textOf(await controller({ target: withQuery(NAMESPACE_PATH, { name }), signal }));
    if (answer !== "true" && answer !== "false")
      throw new Error("the tenant controller has not said whether a namespace exists");
    return answer === "true";
  });
}

function describe({ metrics }: Context, catalog: Catalog, links: () => Links | undefined): void {
  metrics.gauge(
    "cladding_propagation_links",
    "Secrets that ask for a source, by Synced or why they are not. Only the leader has them.",
    () =>
      [...groupBy(links()?.states() ?? [], (state) => state)].map(([state, all]) => [{ state }, all.length]),
    ["state"],
  );
  metrics.gauge(
    "cladding_propagation_unclaimed_grants",
    "Grants whose target is missing, or does not ask for that source.",
    () => {
      const sources = [...catalog.granting().map(refOf), ...catalog.propagations.all().map(sourceIn)];
      return [...new Map(sources.map((source) => [keyOf(source), source]))].flatMap(([key, source]) =>
        granteesOf(source, catalog).filter(
          (target) => keyOf(sourceRefOf(catalog.secret(target)) ?? target) !== key,
        ),
      ).length;
    },
  );
  metrics.gauge("cladding_propagation_flawed_grants", "Annotations that are malformed or ambiguous.", () =>
    catalog.granting().reduce((sum, source) => sum + flawsOf(source, catalog).length, 0),
  );
  metrics.gauge(
    "cladding_propagation_stalled_watches",
    "Namespaces in which a watch is failing.",
    () => catalog.stalled().length,
  );
}

import { withIgnoredFields } from "../../api/ignored-fields.ts";
import { CanaryConfigs, HttpTriggers, type CanaryConfig, type HttpTrigger } from "../../api/kinds.ts";
import { Ledger } from "../../api/ledger.ts";
import { CANARY_RECORDS, type CanaryEntry } from "../../api/ledger-records.ts";
import { notServed, suspended } from "../../api/conditions.ts";
import { withBareMetadata } from "../../api/transforms.ts";
import { hashObject } from "../../base/data.ts";
import { MAX_TIMER_MS } from "../../base/time.ts";
import {
  currentCondition,
  findCondition,
  ready,
  stalled,
  writeStatus,
  type ConditionState,
} from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { KeyedContext } from "../../component/context.ts";
import { whenSynced } from "../../tenancy/tenant-set.ts";
import { trimRoute } from "../transforms.ts";
import {
  ignoredFields,
  intervalOf,
  nextStep,
  obstacleTo,
  weightsOf,
  type Obstacle,
  type Weights,
} from "./step.ts";
import { trafficOf } from "./traffic-stats.ts";

type Canary = Stored<CanaryConfig>;
type End = Pick<CanaryEntry, "status" | "message">;

const ENDS = { succeeded: "Succeeded", failed: "Failed", aborted: "Aborted" };
const ROLLING_BACK = "RollingBack";

/** Moves the weights of each CanaryConfig's route. Each step is announced in status first, so a successor repeats none. */
export class Rollouts {
  readonly #context: KeyedContext;
  readonly #canaries: Informer<CanaryConfig>;
  readonly #routes: Informer<HttpTrigger>;
  /** A restore drops status. Without this, it would give a function that has failed its traffic again. */
  readonly #ends: Ledger<Record<string, CanaryEntry>>;
  /** Canaries that were deleted, and whose end must go from the ledger before a successor is looked at. */
  readonly #deleted = new Set<string>();
  readonly #onRoute: (key: string) => Canary[];
  readonly #queue: WorkQueue;
  #leaderSignal?: AbortSignal;

  constructor(context: KeyedContext) {
    const { tenants, log } = context;
    this.#context = context;
    this.#canaries = tenants.informerFor(CanaryConfigs, withBareMetadata);
    this.#routes = tenants.informerFor(HttpTriggers, trimRoute);
    this.#ends = new Ledger(context, CANARY_RECORDS);
    this.#onRoute = this.#canaries.index((canary) => [keyOf(routeOf(canary))]);
    this.#queue = new WorkQueue({ reconcile: this.#reconcile, log });

    const requeue = (some: Canary[]) => some.forEach((canary) => this.#queue.add(refOf(canary)));
    const requeueTenant = (tenant: string) => requeue(this.#canaries.inNamespace(tenant));
    this.#canaries.onChange(({ object, deleted }) => {
      const ref = refOf(object);
      // One that goes with its namespace has not been given up, and a restore may bring it back.
      if (
        deleted &&
        this.#canaries.isSynced(ref.namespace) &&
        tenants.hasRoleBindings(ref.namespace) &&
        // The leader may be recording its end at this moment.
        (this.#isLeading() || this.#endOf(ref))
      )
        this.#deleted.add(keyOf(ref));
      requeue([object, ...this.#onRoute(keyOf(routeOf(object)))]);
    });
    this.#routes.onChange(({ object }) => requeue(this.#onRoute(keyOf(refOf(object)))));
    this.#routes.onSyncChange(requeueTenant);
    this.#ends.onChange((tenant) => {
      for (const { metadata } of this.#canaries.inNamespace(tenant))
        this.#queue.add({ namespace: tenant, name: metadata.name });
      if (this.#isLeading()) return;
      for (const key of this.#deleted) if (!this.#endOf(refFrom(key))) this.#deleted.delete(key);
    });
    tenants.onChange(requeueTenant);
  }

  whenSynced(): Promise<void> {
    return whenSynced(this.#canaries, this.#routes, this.#ends.informer);
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#leaderSignal = leaderSignal;
    this.#queue.run(leaderSignal, [...[...this.#deleted].map(refFrom), ...this.#canaries.all().map(refOf)]);
  }

  #isLeading(): boolean {
    return this.#leaderSignal?.aborted === false;
  }

  readonly #reconcile: Reconciler = async (ref, signal) => {
    const { tenants } = this.#context;
    if (this.#deleted.has(keyOf(ref)) && this.#endOf(ref)) await this.#record(ref, undefined, signal);
    this.#deleted.delete(keyOf(ref));
    const canary = this.#canaries.get(ref);
    if (!canary || !tenants.hasRoleBindings(ref.namespace) || !this.#routes.isSynced(ref.namespace))
      return undefined;

    const recorded = this.#endOf(ref);
    const end = endInStatus(canary) ?? (recorded?.spec === hashObject(canary.spec) ? recorded : undefined);
    if (end) return this.#end(canary, end, signal);

    const route = this.#routes.get(routeOf(canary));
    const obstacle = this.#obstacleInTenant(canary) ?? obstacleTo(canary.spec, route);
    if (route && !obstacle) return this.#step(canary, route, signal);
    const verdict = obstacle && stalled(obstacle.reason, obstacle.message);
    await this.#write(canary, { Progressing: verdict, Ready: verdict }, { status: "pending" }, signal);
    return undefined;
  };

  async #step(canary: Canary, route: Stored<HttpTrigger>, signal: AbortSignal): ReturnType<Reconciler> {
    const { spec, status } = canary;
    const { newfunction: fn, oldfunction } = spec;
    const weights = weightsOf(route);
    const progress = currentCondition(canary, "Progressing");
    if (progress?.reason === ROLLING_BACK) {
      await this.#weigh(route, { [fn]: 0, [oldfunction]: 100 }, signal);
      const message = `${progress.message} ${oldfunction} has all traffic again. To try again, create this object anew.`;
      return this.#end(canary, { status: "failed", message }, signal);
    }
    if (weights[fn] && !weights[oldfunction] && weights[fn] >= 100)
      return this.#end(
        canary,
        { status: "succeeded", message: `${fn} has taken over from ${oldfunction}.` },
        signal,
      );

    const interval = Math.min(intervalOf(spec), MAX_TIMER_MS);
    const remainingMs = Date.parse(status?.lastStepTime ?? "") + interval - Date.now();
    if (remainingMs > 0) {
      if (progress?.status !== "True")
        await this.#progress(canary, `${fn} has ${weights[fn]}% of the traffic.`, {}, signal);
      return { requeueAfterMs: remainingMs };
    }

    const step = nextStep(
      spec,
      weights,
      await trafficOf(this.#context, { route: refOf(route), weights, fn }, signal),
    );
    if (step.action === "undo") await this.#progress(canary, step.message, { reason: ROLLING_BACK }, signal);
    else if (step.action === "wait") await this.#progress(canary, step.message, {}, signal);
    else {
      const message = `${fn} has ${step.weights[fn]}% of the traffic.`;
      await this.#progress(canary, message, { lastStepTime: new Date().toISOString() }, signal);
      await this.#weigh(route, step.weights, signal);
    }
    return { requeueAfterMs: interval };
  }

  #obstacleInTenant(canary: Canary): Obstacle | undefined {
    const { namespace, name } = refOf(canary);
    const phase = this.#context.tenants.phaseOf(namespace);
    if (phase !== "active") return (phase === "suspended" ? suspended : notServed)(namespace);
    const [first = name] = this.#onRoute(keyOf(routeOf(canary)))
      .filter((each) => !endInStatus(each) && !obstacleTo(each.spec, this.#routes.get(routeOf(each))))
      .map(({ metadata }) => metadata.name)
      .sort();
    const message = `CanaryConfig "${first}" moves the same route. This one starts when that has ended or is deleted.`;
    return first < name ? { reason: "RouteInUse", message } : undefined;
  }

  async #end(canary: Canary, { status, message }: End, signal: AbortSignal): Promise<undefined> {
    const [ref, spec] = [refOf(canary), hashObject(canary.spec)];
    if (this.#endOf(ref)?.spec !== spec)
      await this.#record(ref, { at: Date.now(), spec, status, message }, signal);
    const Progressing = stalled(ENDS[status], message);
    const Ready = withIgnoredFields(
      status === "succeeded" ? ready(ENDS[status], message) : Progressing,
      ignoredFields(canary.spec),
    );
    await this.#write(canary, { Progressing, Ready }, { status }, signal);
    return undefined;
  }

  #progress(
    canary: Canary,
    message: string,
    change: { reason?: string; lastStepTime?: string },
    signal: AbortSignal,
  ) {
    const { reason = "InProgress", ...fields } = change;
    const verdicts = {
      Progressing: ready(reason, message),
      Ready: withIgnoredFields(stalled(reason, message), ignoredFields(canary.spec)),
    };
    return this.#write(canary, verdicts, { status: "pending", ...fields }, signal);
  }

  async #write(
    canary: Canary,
    verdicts: Record<string, ConditionState | undefined>,
    fields: Canary["status"],
    signal: AbortSignal,
  ) {
    const written = await writeStatus(
      { kube: this.#context.kube, kind: CanaryConfigs, signal },
      canary,
      verdicts,
      fields,
    );
    if (written) this.#canaries.updateFromWrite(written);
  }

  async #weigh(route: Stored<HttpTrigger>, functionweights: Weights, signal: AbortSignal): Promise<void> {
    const { kube, log } = this.#context;
    const patch = {
      metadata: { resourceVersion: route.metadata.resourceVersion },
      spec: { functionref: { functionweights } },
    };
    this.#routes.updateFromWrite(await kube.patch(HttpTriggers, refOf(route), patch, { signal }));
    log.info("moved a route's weights", { ...refOf(route), weights: functionweights });
  }

  #endOf({ namespace, name }: Ref): CanaryEntry | undefined {
    const ends = this.#ends.read(namespace) ?? {};
    return Object.hasOwn(ends, name) ? ends[name] : undefined;
  }

  async #record(
    { namespace, name }: Ref,
    entry: CanaryEntry | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    const { [name]: _, ...others } = this.#ends.read(namespace) ?? {};
    const ends = entry ? { ...others, [name]: entry } : others;
    await this.#ends.write(namespace, Object.keys(ends).length > 0 ? ends : undefined, signal);
  }
}

function routeOf(canary: CanaryConfig): Ref {
  return { namespace: namespaceOf(canary), name: canary.spec.trigger };
}

function refFrom(key: string): Ref {
  const [namespace = "", name = ""] = key.split("/");
  return { namespace, name };
}

/** A change to the spec starts it again. Fission's status may name no generation. */
function endInStatus(canary: Canary): End | undefined {
  const { status: state, observedGeneration } = canary.status ?? {};
  const status = (Object.keys(ENDS) as End["status"][]).find((each) => each === state);
  if (!status || (observedGeneration && observedGeneration !== canary.metadata.generation)) return undefined;
  return { status, message: findCondition(canary, "Progressing")?.message ?? `The rollout has ${status}.` };
}

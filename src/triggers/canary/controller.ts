/**
 * The controller for CanaryConfigs. It shifts an HTTPTrigger's traffic from an old function to a new one in steps, and
 * rolls back if too many requests fail. This file has the watches and the writes. The decisions are in step.ts, and the
 * conditions are in status.ts.
 */

import { CanaryConfigs, HttpTriggers, type CanaryConfig, type HttpTrigger } from "../../api/kinds.ts";
import { withBareMetadata } from "../../api/transforms.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Index } from "../../kube/cache.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import {
  Controller,
  watch,
  watchSync,
  type ReconcileRequest,
  type ReconcileResult,
} from "../../kube/controller.ts";
import type { Informer } from "../../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { whenSynced } from "../../tenancy/tenant-set.ts";
import { inactiveTenantCondition } from "../tenant-condition.ts";
import { transformRoute } from "../transforms.ts";
import { CanaryResults } from "./results.ts";
import {
  blockedStatus,
  finishedStatus,
  progressStatus,
  resultInStatus,
  type CanaryResult,
} from "./status.ts";
import {
  blockingCondition,
  intervalOf,
  nextStep,
  routeInUse,
  stepFromStatus,
  weightsOf,
  type Weights,
} from "./step.ts";
import { fetchTrafficStats } from "./traffic-stats.ts";

type Canary = Stored<CanaryConfig>;
type Result = ReconcileResult<CanaryConfig>;

export class CanaryController {
  readonly #context: KeyedContext;
  readonly #canaries: Informer<CanaryConfig>;
  readonly #canariesByRoute: Index<Canary>;
  readonly #routes: Informer<HttpTrigger>;
  readonly #results: CanaryResults;
  readonly #controller: Controller<CanaryConfig>;

  constructor(context: KeyedContext) {
    const { tenants } = context;
    this.#context = context;
    this.#canaries = tenants.informerFor(CanaryConfigs, withBareMetadata);
    this.#canariesByRoute = this.#canaries.index((canary) => [keyOf(routeOf(canary))]);
    this.#routes = tenants.informerFor(HttpTriggers, transformRoute);
    this.#results = new CanaryResults(context, this.#canaries, () => this.#controller.isRunning);

    const canariesOn = (route: Ref) => this.#canariesByRoute(keyOf(route)).map(refOf);
    this.#controller = new Controller(context, {
      name: "canaryconfig",
      for: this.#canaries,
      dependsOn: [this.#routes],
      namespaceWatches: [tenants, this.#results.ledger],
      watches: [
        watch(this.#routes, ({ object }) => canariesOn(refOf(object))),
        // When a canary ends or is deleted, the next one on the same route can start.
        watch(this.#canaries, ({ object }) => canariesOn(routeOf(object))),
        watchSync(this.#routes, () => this.#results.deletedCanaries()),
      ],
      initialRefs: () => this.#results.deletedCanaries(),
      reconcile: (request) => this.#reconcile(request),
    });
  }

  whenSynced(): Promise<void> {
    return whenSynced(this.#canaries, this.#routes, this.#results.ledger.informer);
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#controller.start(leaderSignal);
  }

  async #reconcile({ ref, object: canary, signal }: ReconcileRequest<CanaryConfig>): Promise<Result> {
    const { tenants } = this.#context;
    await this.#results.removeIfDeleted(ref, signal);
    if (!canary || !tenants.hasRoleBindings(ref.namespace)) return undefined;

    const result = resultInStatus(canary) ?? this.#results.get(canary);
    if (result) return this.#finish(canary, result, signal);

    const route = this.#routes.get(routeOf(canary));
    const blockedBy =
      inactiveTenantCondition(tenants, ref.namespace) ??
      this.#routeConflict(canary, route) ??
      blockingCondition(canary.spec, route);
    return route && !blockedBy ? this.#step(canary, route, signal) : blockedStatus(blockedBy);
  }

  /** Decides the next step of a running rollout, and applies it. */
  async #step(canary: Canary, route: Stored<HttpTrigger>, signal: AbortSignal): Promise<Result> {
    const { spec } = canary;
    const weights = weightsOf(route);
    const query = { route: refOf(route), weights, functionName: spec.newfunction };
    const step =
      stepFromStatus(canary, weights, Date.now()) ??
      nextStep(spec, weights, await fetchTrafficStats(this.#context, query, signal));
    const requeueAfterMs = intervalOf(spec);

    switch (step.action) {
      case "wait": {
        const status = step.message ? progressStatus(spec, "InProgress", step.message) : undefined;
        return { ...status, requeueAfterMs: step.remainingMs ?? requeueAfterMs };
      }
      case "advance": {
        // The step's time is stored before the weights change, so that a new leader does not repeat the step.
        const status = progressStatus(spec, "InProgress", step.message, new Date());
        await this.#controller.writeStatus(canary, status, signal);
        await this.#setWeights(route, step.weights, signal);
        return { requeueAfterMs };
      }
      case "rollBack":
        // The weights change in the next reconcile, after the decision to roll back has been stored.
        return { ...progressStatus(spec, "RollingBack", step.message), requeueAfterMs };
      case "finish":
        if (step.weights) await this.#setWeights(route, step.weights, signal);
        return this.#finish(canary, step.result, signal);
    }
  }

  async #finish(canary: Canary, result: CanaryResult, signal: AbortSignal): Promise<Result> {
    await this.#results.save(canary, result, signal);
    return finishedStatus(canary.spec, result);
  }

  /** Returns a condition if another canary has the route. The running canary whose name sorts first has it. */
  #routeConflict(canary: Canary, route: HttpTrigger | undefined): ConditionState | undefined {
    const [first] = this.#canariesByRoute(keyOf(routeOf(canary)))
      .filter((each) => !resultInStatus(each) && !blockingCondition(each.spec, route))
      .map(({ metadata }) => metadata.name)
      .sort();
    return first && first < canary.metadata.name ? routeInUse(first) : undefined;
  }

  async #setWeights(route: Stored<HttpTrigger>, weights: Weights, signal: AbortSignal): Promise<void> {
    const { kube, log } = this.#context;
    const patch = {
      metadata: { resourceVersion: route.metadata.resourceVersion },
      spec: { functionref: { functionweights: weights } },
    };
    this.#routes.updateFromWrite(await kube.patch(HttpTriggers, refOf(route), patch, { signal }));
    log.info("changed a route's weights", { ...refOf(route), weights });
  }
}

function routeOf(canary: CanaryConfig): Ref {
  return { namespace: namespaceOf(canary), name: canary.spec.trigger };
}

/**
 * The controller for CanaryConfigs. It shifts an HTTPTrigger's traffic from an old function to a new one in steps, or
 * its alias's from an old version to a new one, and rolls back if too many requests fail. This file has the watches and
 * the writes. The decisions are in step.ts and alias.ts, and the conditions are in status.ts.
 */

import { aliasRefusal } from "../../api/canary-alias.ts";
import { qualifiedName, referencedName } from "../../api/function-target.ts";
import { invalidPin } from "../../api/pin-conditions.ts";
import {
  CanaryConfigs,
  FunctionAliases,
  HttpTriggers,
  type CanaryConfig,
  type FunctionAlias,
  type HttpTrigger,
} from "../../api/kinds.ts";
import { withBareMetadata } from "../../api/transforms.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { TargetResolver } from "../../component/target-resolver.ts";
import { containsFields } from "../../base/data.ts";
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
import { aliasPatch, aliasWeights, splitInUse, stepFromAlias } from "./alias.ts";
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
  describeShare,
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

/** What a canary changes: the alias if its route has one, and otherwise the route. */
interface Split {
  route: Stored<HttpTrigger>;
  alias?: Stored<FunctionAlias>;
}

export class CanaryController {
  readonly #context: KeyedContext;
  readonly #canaries: Informer<CanaryConfig>;
  readonly #canariesByRoute: Index<Canary>;
  readonly #routes: Informer<HttpTrigger>;
  readonly #targets: TargetResolver;
  readonly #results: CanaryResults;
  readonly #controller: Controller<CanaryConfig>;

  constructor(context: KeyedContext, targets: TargetResolver) {
    const { tenants } = context;
    this.#context = context;
    this.#targets = targets;
    this.#canaries = tenants.informerFor(CanaryConfigs, withBareMetadata);
    this.#canariesByRoute = this.#canaries.index((canary) => [keyOf(routeOf(canary))]);
    this.#routes = tenants.informerFor(HttpTriggers, transformRoute);
    this.#results = new CanaryResults(context, this.#canaries, () => this.#controller.isRunning);

    const canariesOn = (route: Ref) => this.#canariesByRoute(keyOf(route)).map(refOf);
    const canariesBeside = (object: Stored) => this.#canaries.inNamespace(namespaceOf(object)).map(refOf);
    this.#controller = new Controller(context, {
      name: "canaryconfig",
      for: this.#canaries,
      dependsOn: [this.#routes, ...targets.informers],
      namespaceWatches: [tenants, this.#results.ledger],
      watches: [
        watch(this.#routes, ({ object }) => canariesOn(refOf(object))),
        // When a canary ends or is deleted, the next one on the same route or alias can start.
        watch(this.#canaries, ({ object }) => this.#sharingWith(object).map(refOf)),
        watch(targets.aliases, ({ object }) => canariesBeside(object)),
        watch(targets, ({ object, previous, deleted }) =>
          deleted || !previous ? canariesBeside(object) : [],
        ),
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

    const split = this.#splitOf(canary);
    const blockedBy =
      inactiveTenantCondition(tenants, ref.namespace) ??
      this.#conflict(canary) ??
      this.#blockingCondition(canary);
    if (!split || blockedBy) return blockedStatus(blockedBy);
    const refusal = split.alias && aliasRefusal(canary.spec, split.alias);
    if (!split.alias || !refusal) return this.#step(canary, split, signal);

    // A failure is final, so it must not follow from a cache that is behind. A newer alias queues the canary again.
    const latest = await this.#context.kube.get(FunctionAliases, refOf(split.alias), { signal });
    if (latest?.metadata.resourceVersion !== split.alias.metadata.resourceVersion) return undefined;
    return this.#finish(canary, { status: "failed", message: refusal }, signal);
  }

  /** Decides the next step of a running rollout, and applies it. */
  async #step(canary: Canary, split: Split, signal: AbortSignal): Promise<Result> {
    const { spec } = canary;
    const { route, alias } = split;
    const weights = alias ? aliasWeights(alias) : weightsOf(route);
    const query = {
      ref: refOf(alias ?? route),
      isAlias: Boolean(alias),
      weights,
      functionName: spec.newfunction,
    };
    const step =
      (alias && stepFromAlias(canary, alias, Date.now())) ??
      stepFromStatus(canary, weights, Date.now()) ??
      nextStep(spec, weights, await fetchTrafficStats(this.#context, query, signal));
    const requeueAfterMs = intervalOf(spec);
    const waitingForAlias = (wanted: Weights, stepTime?: Date) => {
      const message = `${spec.newfunction} gets ${wanted[spec.newfunction] ?? 0}% of the traffic when it has loaded.`;
      return progressStatus(spec, "WaitingForAlias", message, stepTime);
    };

    switch (step.action) {
      case "wait": {
        const status = step.message ? progressStatus(spec, "InProgress", step.message) : undefined;
        return { ...status, requeueAfterMs: step.remainingMs ?? requeueAfterMs };
      }
      case "waitForAlias":
        return { ...waitingForAlias(weights), requeueAfterMs: step.remainingMs ?? requeueAfterMs };
      case "startInterval": {
        const message = describeShare(spec.newfunction, weights);
        return { ...progressStatus(spec, "InProgress", message, new Date()), requeueAfterMs };
      }
      case "advance": {
        // The step's time is stored before the weights change, so that a new leader does not repeat the step.
        const now = new Date();
        const status = alias
          ? waitingForAlias(step.weights, now)
          : progressStatus(spec, "InProgress", step.message, now);
        await this.#controller.writeStatus(canary, status, signal);
        await (alias
          ? this.#patchAlias(alias, aliasPatch(spec, step.weights, false), signal)
          : this.#setWeights(route, step.weights, signal));
        return { requeueAfterMs };
      }
      case "rollBack":
        // The weights change in the next reconcile, after the decision to roll back has been stored.
        return { ...progressStatus(spec, "RollingBack", step.message), requeueAfterMs };
      case "finish":
        await (alias
          ? this.#patchAlias(alias, aliasPatch(spec, step.weights, true), signal)
          : this.#setWeights(route, step.weights, signal));
        return this.#finish(canary, step.result, signal);
    }
  }

  async #finish(canary: Canary, result: CanaryResult, signal: AbortSignal): Promise<Result> {
    await this.#results.save(canary, result, signal);
    return finishedStatus(canary.spec, result);
  }

  #splitOf(canary: CanaryConfig): Split | undefined {
    const route = this.#routes.get(routeOf(canary));
    const name = route?.spec.functionref.alias;
    return route && { route, alias: name ? this.#targets.aliases.get({ ...refOf(route), name }) : undefined };
  }

  /** Returns why the canary cannot run until something is created or fixed. A restore brings objects in any order. */
  #blockingCondition(canary: Canary): ConditionState | undefined {
    const { spec } = canary;
    const { route, alias } = this.#splitOf(canary) ?? {};
    const reference = route?.spec.functionref;
    const blocked = blockingCondition(spec, route);
    if (blocked || !reference?.alias) return blocked;
    const { name = "" } = reference;
    const missing = (target: string) =>
      this.#targets.missingCondition({ namespace: namespaceOf(canary), name: target });
    const missingVersion = (version: string) =>
      invalidPin({ name, version }) ?? missing(qualifiedName(name, version));
    if (alias?.spec.functionName !== name) return invalidPin(reference) ?? missing(referencedName(reference));
    return missingVersion(spec.oldfunction) ?? missingVersion(spec.newfunction) ?? splitInUse(spec, alias);
  }

  /** Returns the canaries that change the same route or alias, including this one unless it is deleted. */
  #sharingWith(canary: Canary): Canary[] {
    const alias = this.#splitOf(canary)?.alias;
    if (!alias) return this.#canariesByRoute(keyOf(routeOf(canary)));
    return this.#canaries
      .inNamespace(namespaceOf(canary))
      .filter((each) => this.#splitOf(each)?.alias === alias);
  }

  /** Returns a condition if another canary has the route or alias. The running canary whose name sorts first has it. */
  #conflict(canary: Canary): ConditionState | undefined {
    const [first] = this.#sharingWith(canary)
      .filter((each) => !resultInStatus(each) && !this.#blockingCondition(each))
      .map(({ metadata }) => metadata.name)
      .sort();
    return first && first < canary.metadata.name ? routeInUse(first) : undefined;
  }

  async #setWeights(route: Stored<HttpTrigger>, weights: Weights, signal: AbortSignal): Promise<void> {
    const { kube, log } = this.#context;
    if (containsFields(weightsOf(route), weights)) return;
    const patch = {
      metadata: { resourceVersion: route.metadata.resourceVersion },
      spec: { functionref: { functionweights: weights } },
    };
    this.#routes.updateFromWrite(await kube.patch(HttpTriggers, refOf(route), patch, { signal }));
    log.info("changed a route's weights", { ...refOf(route), weights });
  }

  async #patchAlias(alias: Stored<FunctionAlias>, spec: object, signal: AbortSignal): Promise<void> {
    const { kube, log } = this.#context;
    const patch = { metadata: { resourceVersion: alias.metadata.resourceVersion }, spec };
    this.#targets.aliases.updateFromWrite(await kube.patch(FunctionAliases, refOf(alias), patch, { signal }));
    log.info("changed an alias's split", { ...refOf(alias), ...spec });
  }
}

function routeOf(canary: CanaryConfig): Ref {
  return { namespace: namespaceOf(canary), name: canary.spec.trigger };
}

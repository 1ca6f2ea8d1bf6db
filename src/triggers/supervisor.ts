/** Starts and stops a run for each trigger of one kind in the active tenants, and writes the triggers' conditions. */

import { referencedName } from "../api/function-target.ts";
import { withIgnoredFields } from "../api/ignored-fields.ts";
import { invalidPin } from "../api/pin-conditions.ts";
import { withBareMetadata } from "../api/transforms.ts";
import { messageOf } from "../base/errors.ts";
import { isSuccess } from "../base/http-client.ts";
import { KeyedLimiter } from "../base/limiter.ts";
import { backoff, linkedAbortController, MINUTE, SECOND, sleepOrAbort } from "../base/time.ts";
import type { Context } from "../component/context.ts";
import { dependencyKeys, type TargetResolver } from "../component/target-resolver.ts";
import type { InvokeOutcome } from "../invoke/request.ts";
import { progressing, ready, stalled, type ConditionState } from "../kube/conditions.ts";
import { Controller, type ReconcileRequest, type ReconcileResult } from "../kube/controller.ts";
import type { Informer } from "../kube/informer.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WriteRate } from "../kube/write-rate.ts";
import type { Trigger, TriggerSource } from "./source.ts";
import { inactiveTenantCondition } from "./tenant-condition.ts";

interface RunState {
  /** The trigger's UID and generation. */
  version: string;
  stop: AbortController;
  sourceCondition?: ConditionState;
  delivered?: ConditionState;
}

/** Delays a change of `Delivered`, so that a function that fails every other call does not cause a write each time. */
const DELIVERED_DELAY_MS = 2 * SECOND;

const NO_FUNCTION_NAMED = stalled(
  "FunctionNotNamed",
  "Name one function in spec.functionref.name. Only an HTTPTrigger takes weights.",
);

export class Supervisor<T extends Trigger> {
  readonly triggers: Informer<T>;
  readonly #context: Context;
  readonly #functions: TargetResolver;
  readonly #source: TriggerSource<T>;
  readonly #runs = new Map<string, RunState>();
  /** A trigger's next run starts only after its previous run has stopped. */
  readonly #mutex = new KeyedLimiter(1);
  readonly #unfinished = new Set<Promise<void>>();
  readonly #statusController: Controller<T>;
  #leaderSignal?: AbortSignal;

  constructor(context: Context, functions: TargetResolver, source: TriggerSource<T>) {
    const { tenants } = context;
    this.#context = context;
    this.#functions = functions;
    this.#source = source;
    this.triggers = tenants.informerFor(source.kind, withBareMetadata);

    const dependentsOf = this.triggers.index((trigger) => dependencyKeys(targetOf(trigger)));
    this.#statusController = new Controller(context, {
      name: `${source.kind.kind.toLowerCase()}-status`,
      for: this.triggers,
      dependsOn: functions.informers,
      namespaceWatches: [tenants],
      statusWriteRate: new WriteRate(),
      reconcile: (request) => this.#statusOf(request),
    });
    functions.onDependencyChange((key) => {
      for (const trigger of dependentsOf(key)) this.#statusController.enqueue(refOf(trigger));
    });
    // Runs are synced in the event handlers and not in the queue, so that a deleted trigger stops at once.
    this.triggers.onChange(({ object }) => this.#syncRun(refOf(object)));
    tenants.onChange((tenant) =>
      this.triggers.inNamespace(tenant).forEach((each) => this.#syncRun(refOf(each))),
    );
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#leaderSignal = leaderSignal;
    this.#runs.clear();
    this.#statusController.start(leaderSignal);
    for (const trigger of this.triggers.all()) this.#syncRun(refOf(trigger));
  }

  /** Resolves when all runs have stopped. Call it after leadership has ended. */
  async whenIdle(): Promise<void> {
    await Promise.all(this.#unfinished);
  }

  /** Starts, stops or replaces the trigger's run, so that it matches the cached trigger. */
  #syncRun(ref: Ref): void {
    if (!this.#leaderSignal || this.#leaderSignal.aborted) return;
    const [key, trigger] = [keyOf(ref), this.triggers.get(ref)];
    const isActive = this.#context.tenants.phaseOf(ref.namespace) === "active";
    const version = trigger && isActive && !isDeleting(trigger) ? versionOf(trigger) : undefined;
    if (this.#runs.get(key)?.version === version) return;

    this.#runs.get(key)?.stop.abort();
    this.#runs.delete(key);
    if (!version) return;
    const state = { version, stop: linkedAbortController(this.#leaderSignal) };
    this.#runs.set(key, state);
    const finished = this.#mutex.run(key, () => this.#runWithRestarts(ref, state));
    this.#unfinished.add(finished);
    void finished.then(() => this.#unfinished.delete(finished));
  }

  async #runWithRestarts(ref: Ref, state: RunState): Promise<void> {
    const { kind, condition } = this.#source;
    const log = this.#context.log.with({ tenant: ref.namespace, kind: kind.kind, ...ref });
    const { signal } = state.stop;
    for (let failures = 1; !signal.aborted; failures++) {
      const trigger = this.triggers.get(ref);
      if (!trigger) return;
      const run = { trigger, target: targetOf(trigger), log, signal, ...this.#reporters(ref, state) };
      if (!run.target.name) return run.report(NO_FUNCTION_NAMED);
      const pinError = invalidPin(trigger.spec.functionref);
      if (pinError) return run.report(pinError);
      const startedAt = performance.now();
      try {
        return await this.#source.run(run);
      } catch (error) {
        if (signal.aborted) return;
        if (performance.now() - startedAt > MINUTE) failures = 1;
        log.warn("will retry", { failures, error });
        run.report(stalled(condition.failureReason, messageOf(error)));
        await sleepOrAbort(backoff(failures, SECOND / 4, MINUTE / 2), signal);
      }
    }
  }

  #reporters(ref: Ref, state: RunState) {
    let timer: NodeJS.Timeout | undefined;
    let latest: ConditionState | undefined;
    const publish = () => {
      [state.delivered, timer] = [latest, undefined];
      this.#statusController.enqueue(ref);
    };
    const report = (condition: ConditionState) => {
      state.sourceCondition = condition;
      this.#statusController.enqueue(ref);
    };
    const recordDelivery = (condition: ConditionState) => {
      latest = condition;
      if (latest.message !== state.delivered?.message)
        timer ??= setTimeout(publish, DELIVERED_DELAY_MS).unref();
    };
    const recordOutcome = (outcome: InvokeOutcome) => recordDelivery(deliveredCondition(outcome));
    return { report, recordDelivery, recordOutcome };
  }

  #statusOf({ ref, object: trigger }: ReconcileRequest<T>): ReconcileResult<T> {
    const { tenants } = this.#context;
    const { sourceCondition, delivered: Delivered } = this.#runs.get(keyOf(ref)) ?? {};
    const reported = inactiveTenantCondition(tenants, ref.namespace) ?? sourceCondition;
    if (!trigger || !reported || !tenants.hasRoleBindings(ref.namespace)) return undefined;

    const ignored = [...ignoredWeights(trigger), ...(this.#source.ignoredFields?.(trigger) ?? [])];
    const condition = withIgnoredFields(reported, ignored);
    const Ready =
      (condition.status === "True" && this.#functions.missingCondition(targetOf(trigger))) || condition;
    return {
      conditions: { [this.#source.condition.type]: condition, Ready, ...(Delivered && { Delivered }) },
    };
  }
}

function targetOf(trigger: Trigger): Ref {
  return { namespace: namespaceOf(trigger), name: referencedName(trigger.spec.functionref) };
}

function ignoredWeights({ spec: { functionref } }: Trigger): string[] {
  const hasWeights = Object.keys(functionref?.functionweights ?? {}).length > 0;
  return hasWeights && functionref?.name ? ["functionref.functionweights"] : [];
}

function versionOf({ metadata }: Stored): string {
  return `${metadata.uid}/${metadata.generation}`;
}

/** Returns the `Delivered` condition for the outcome of an attempt. */
function deliveredCondition(outcome: InvokeOutcome): ConditionState {
  if (outcome.result === "notDelivered")
    return progressing("Refused", `The function cannot be called. ${outcome.cause}`);
  if (outcome.result === "unknown")
    return stalled("NoAnswer", `The last call got no complete response: ${outcome.cause}.`);
  if (isSuccess(outcome)) return ready("Answered", "The last call succeeded.");
  const message = `The function responded to the last call with status ${outcome.status}. See "clad fn log".`;
  return stalled("FunctionFailed", message);
}

import { withIgnoredFields } from "../api/ignored-fields.ts";
import type { Fn } from "../api/kinds.ts";
import { withBareMetadata } from "../api/transforms.ts";
import { functionNotFound, notServed, suspended } from "../api/conditions.ts";
import { messageOf } from "../base/errors.ts";
import { KeyedLimiter } from "../base/limiter.ts";
import { backoff, linkedAbortController, MINUTE, SECOND, sleepOrAbort } from "../base/time.ts";
import { stalled, writeStatus, type ConditionState } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import { WriteRate } from "../kube/write-rate.ts";
import type { Context } from "../component/context.ts";
import { verdictOnCall, type Job, type Source, type Trigger } from "./source.ts";

interface Run {
  /** The trigger's UID and generation. */
  version: string;
  stop: AbortController;
  source?: ConditionState;
  lastCall?: ConditionState;
}

/** A function that fails every other call must not become a write to the API server each time. */
const LAST_CALL_DELAY_MS = 2 * SECOND;

const NO_FUNCTION_NAMED = stalled(
  "FunctionNotNamed",
  "Name one function in spec.functionref.name. Only an HTTPTrigger takes weights.",
);

/** Keeps a job running for each trigger of one kind in the active tenants, and writes the triggers' conditions. */
export class Supervisor<T extends Trigger> {
  readonly triggers: Informer<T>;
  readonly #context: Context;
  readonly #functions: Informer<Fn>;
  readonly #source: Source<T>;
  readonly #runs = new Map<string, Run>();
  /** A job begins only when the one before it has wound up. */
  readonly #lanes = new KeyedLimiter(1);
  readonly #unfinished = new Set<Promise<void>>();
  readonly #statusQueue: WorkQueue;
  readonly #rate = new WriteRate();
  #leaderSignal?: AbortSignal;

  constructor(context: Context, functions: Informer<Fn>, source: Source<T>) {
    const { tenants, log } = context;
    this.#context = context;
    this.#functions = functions;
    this.#source = source;
    this.#statusQueue = new WorkQueue({ reconcile: this.#writeStatus, log });
    this.triggers = tenants.informerFor(source.kind, withBareMetadata);

    const calling = this.triggers.index((trigger) => [keyOf(functionOf(trigger))]);
    const reconsider = (some: Stored<T>[]) => some.forEach((trigger) => this.#consider(refOf(trigger)));
    this.triggers.onChange(({ object }) => reconsider([object]));
    functions.onChange(({ object, previous, deleted }) => {
      if (deleted || !previous) reconsider(calling(keyOf(refOf(object))));
    });
    functions.onSyncChange((tenant) => reconsider(this.triggers.inNamespace(tenant)));
    tenants.onChange((tenant) => reconsider(this.triggers.inNamespace(tenant)));
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#leaderSignal = leaderSignal;
    this.#runs.clear();
    this.#statusQueue.run(leaderSignal, []);
    for (const trigger of this.triggers.all()) this.#consider(refOf(trigger));
  }

  /** Resolves when the jobs of a term that has ended have wound up. */
  async whenIdle(): Promise<void> {
    await Promise.all(this.#unfinished);
  }

  #consider(ref: Ref): void {
    if (!this.#leaderSignal || this.#leaderSignal.aborted) return;
    const [key, trigger] = [keyOf(ref), this.triggers.get(ref)];
    const isActive = this.#context.tenants.phaseOf(ref.namespace) === "active";
    const version = trigger && isActive && !isDeleting(trigger) ? versionOf(trigger) : undefined;
    this.#statusQueue.add(ref);
    if (this.#runs.get(key)?.version === version) return;

    this.#runs.get(key)?.stop.abort();
    this.#runs.delete(key);
    if (!version) return;
    const run = { version, stop: linkedAbortController(this.#leaderSignal) };
    this.#runs.set(key, run);
    const job = this.#lanes.run(key, () => this.#keepRunning(ref, run));
    this.#unfinished.add(job);
    void job.then(() => this.#unfinished.delete(job));
  }

  async #keepRunning(ref: Ref, run: Run): Promise<void> {
    const { kind, condition } = this.#source;
    const log = this.#context.log.with({ tenant: ref.namespace, kind: kind.kind, ...ref });
    const { signal } = run.stop;
    for (let failures = 1; !signal.aborted; failures++) {
      const trigger = this.triggers.get(ref);
      if (!trigger) return;
      const job = { trigger, fn: functionOf(trigger), log, signal, ...this.#reporting(ref, run) };
      if (!job.fn.name) return job.report(NO_FUNCTION_NAMED);
      const startedAt = performance.now();
      try {
        return await this.#source.run(job);
      } catch (error) {
        if (signal.aborted) return;
        if (performance.now() - startedAt > MINUTE) failures = 1;
        log.warn("will retry", { failures, error });
        job.report(stalled(condition.failure, messageOf(error)));
        await sleepOrAbort(backoff(failures, SECOND / 4, MINUTE / 2), signal);
      }
    }
  }

  #reporting(ref: Ref, run: Run): Pick<Job<T>, "report" | "note"> {
    let due: NodeJS.Timeout | undefined;
    let latest: ConditionState | undefined;
    const publish = () => {
      [run.lastCall, due] = [latest, undefined];
      this.#statusQueue.add(ref);
    };
    return {
      report: (verdict) => {
        run.source = verdict;
        this.#statusQueue.add(ref);
      },
      note: (outcome) => {
        latest = "result" in outcome ? verdictOnCall(outcome) : outcome;
        if (latest.message !== run.lastCall?.message) due ??= setTimeout(publish, LAST_CALL_DELAY_MS).unref();
      },
    };
  }

  readonly #writeStatus: Reconciler = async (ref, signal) => {
    const { kube, tenants } = this.#context;
    const { kind, condition } = this.#source;
    const [trigger, run] = [this.triggers.get(ref), this.#runs.get(keyOf(ref))];
    if (!trigger || !tenants.hasRoleBindings(ref.namespace) || !this.#functions.isSynced(ref.namespace))
      return undefined;
    const phase = tenants.phaseOf(ref.namespace);
    const state =
      phase === "active" ? run?.source : (phase === "suspended" ? suspended : notServed)(ref.namespace);
    if (!state) return undefined;
    const own = withIgnoredFields(state, [
      ...ignoredWeights(trigger),
      ...(this.#source.ignoredFields?.(trigger) ?? []),
    ]);

    const fn = functionOf(trigger);
    const Ready = own.status === "True" && !this.#functions.get(fn) ? functionNotFound(fn) : own;
    const verdicts = { [condition.type]: own, Ready, ...(run?.lastCall && { Delivered: run.lastCall }) };
    const written = await writeStatus({ kube, kind, signal, rate: this.#rate }, trigger, verdicts);
    if (written) this.triggers.updateFromWrite(written);
    return undefined;
  };
}

function functionOf(trigger: Trigger): Ref {
  return { namespace: namespaceOf(trigger), name: trigger.spec.functionref?.name ?? "" };
}

function ignoredWeights({ spec: { functionref } }: Trigger): string[] {
  const hasWeights = Object.keys(functionref?.functionweights ?? {}).length > 0;
  return hasWeights && functionref?.name ? ["functionref.functionweights"] : [];
}

function versionOf({ metadata }: Stored): string {
  return `${metadata.uid}/${metadata.generation}`;
}

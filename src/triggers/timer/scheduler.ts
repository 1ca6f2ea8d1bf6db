/** Serves TimeTriggers: it calls each trigger's function on its cron schedule. */

import { parseSchedule, type Schedule } from "../../api/cron/schedule.ts";
import { DEDUP_KEY_HEADER, INVOKE_MODE_HEADER } from "../../api/invocations.ts";
import { TimeTriggers, type TimeTrigger } from "../../api/kinds.ts";
import { HTTP_METHODS } from "../../api/names.ts";
import { messageOf } from "../../base/errors.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { linkedAbortController, MINUTE, onAbort, SECOND, whenAborted, wholeSecond } from "../../base/time.ts";
import { ready, stalled, timestamp } from "../../kube/conditions.ts";
import { keyOf, refOf } from "../../kube/objects.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { InvokeRequest } from "../../invoke/request.ts";
import type { RetryPolicy } from "../../invoke/retry.ts";
import type { TriggerRun, TriggerSource } from "../source.ts";

interface Timer {
  run: TriggerRun<TimeTrigger>;
  schedule: Schedule;
  createdAt: number;
  /** The time of the next tick. It is absent until the scheduler first processes this timer. */
  next?: number;
  /** When to wake the function's pool for that tick. It is absent once that is done, or if ticks keep the pool awake. */
  wakeAt?: number;
}

export interface TimerOptions {
  invoker: Pick<Invoker, "invoke" | "wake">;
  log: Logger;
  /** See `claimTicks`. */
  claim: (until: number) => Promise<number | undefined>;
}

/** A tick that cannot be delivered is given up when the next tick is due, but within these bounds. */
const TICK_TIMEOUT_MS = { min: MINUTE, max: 10 * MINUTE };

/** This is enough for a pod to start on a node that has its image. */
const WAKE_AHEAD_MS = 30 * SECOND;

/** A tick that may have reached the function is never sent again. */
const RETRY_POLICY: RetryPolicy = { retryUntilDelivered: true };

const METHODS: string[] = HTTP_METHODS.filter((method) => method !== "CONNECT");

/** One scheduler for all TimeTriggers. It writes to the API server once in each second that has any ticks. */
export class TimerScheduler implements TriggerSource<TimeTrigger> {
  readonly kind = TimeTriggers;
  readonly condition = { type: "Scheduled", failureReason: "InvalidCron" };
  readonly #options: TimerOptions;
  readonly #timers = new Set<Timer>();
  /** Keeps the invocations of one trigger from overlapping. */
  readonly #mutex = new KeyedLimiter(1);
  readonly #inFlight = new Set<Promise<void>>();

  constructor(options: TimerOptions) {
    this.#options = options;
  }

  async run(run: TriggerRun<TimeTrigger>): Promise<void> {
    const { metadata, spec } = run.trigger;
    const createdAt = Date.parse(metadata.creationTimestamp ?? "");
    if (!METHODS.includes(methodOf(run.trigger)))
      return run.report(stalled("InvalidMethod", `Set spec.method to one of ${METHODS.join(", ")}.`));
    let timer: Timer;
    try {
      timer = { run, createdAt, schedule: parseSchedule(spec.cron, createdAt) };
    } catch (error) {
      return run.report(stalled(this.condition.failureReason, messageOf(error)));
    }
    this.#timers.add(timer);
    run.report(ready("CronRegistered", `The function is called on the schedule "${spec.cron}".`));
    await whenAborted(run.signal);
    this.#timers.delete(timer);
  }

  /**
   * Fires ticks until leadership ends, and resolves when the claimed ticks have been delivered. It first
   * fires the ticks that no leader has claimed. `fissionTimerSeenAt` is the last time that Fission's timer,
   * which claims no ticks, was running.
   */
  async onStartedLeading(leaderSignal: AbortSignal, fissionTimerSeenAt = 0): Promise<void> {
    const startedAt = wholeSecond(Date.now());
    let handledUntil = fissionTimerSeenAt;
    const untilNextSecond = () => SECOND - (Date.now() % SECOND);
    const { log, claim } = this.#options;
    const options = { name: "claim-timer-ticks", intervalMs: untilNextSecond, log, signal: leaderSignal };
    await periodic({ ...options, initialDelayMs: untilNextSecond() }, async () => {
      const now = wholeSecond(Date.now());
      for (const timer of this.#timers) this.#wakeIfDue(timer, now);
      // The list is taken before the claim. Leadership may end during the claim, and no other replica would fire these.
      const due = [...this.#timers].filter(({ next = 0 }) => next <= now);
      const claimed = due.length > 0 ? await claim(now) : now;
      const notBefore = Math.max(handledUntil, now - TICK_TIMEOUT_MS.max);
      const after = Math.max(claimed ?? (fissionTimerSeenAt || startedAt), notBefore);
      for (const timer of due) this.#advance(timer, { after, now }, leaderSignal);
      handledUntil = now;
    });
    await Promise.all(this.#inFlight);
  }

  #advance(timer: Timer, { after, now }: { after: number; now: number }, leaderSignal: AbortSignal): void {
    const { run, schedule, createdAt } = timer;
    for (timer.next = schedule(Math.max(after, createdAt)); timer.next <= now;) {
      const tick = timer.next;
      timer.next = schedule(tick);
      const deadline = tick + Math.min(Math.max(timer.next - tick, TICK_TIMEOUT_MS.min), TICK_TIMEOUT_MS.max);
      const fire = () => this.#fire(run, tick, deadline, leaderSignal);
      const invocation = this.#mutex.run(keyOf(refOf(run.trigger)), fire);
      this.#inFlight.add(invocation);
      void invocation.then(() => this.#inFlight.delete(invocation));
    }
    const isSoonAgain = schedule(timer.next) - timer.next <= WAKE_AHEAD_MS;
    timer.wakeAt = isSoonAgain ? undefined : timer.next - WAKE_AHEAD_MS;
  }

  #wakeIfDue(timer: Timer, now: number): void {
    if ((timer.wakeAt ?? Infinity) > now) return;
    timer.wakeAt = undefined;
    void this.#options.invoker.wake(timer.run.target);
  }

  async #fire(run: TriggerRun<TimeTrigger>, tick: number, deadline: number, leaderSignal: AbortSignal) {
    const scheduled = timestamp(new Date(tick));
    const stop = linkedAbortController();
    const expiry = setTimeout(() => stop.abort(), Math.max(deadline - Date.now(), 0));
    // A claimed tick is still delivered after leadership ends, but not after the trigger has changed.
    const detach = onAbort(run.signal, () => run.signal.reason === leaderSignal.reason || stop.abort());
    if (Date.now() > deadline) run.log.warn("skipped a tick that is too late", { scheduled });
    else if (!stop.signal.aborted) {
      const options = { policy: RETRY_POLICY, stopSignal: stop.signal, onOutcome: run.recordOutcome };
      const { outcome, wasStopped } = await this.#options.invoker.invoke(requestOf(run, scheduled), options);
      if (wasStopped) run.recordOutcome(outcome);
      if (outcome.result === "notDelivered" && (leaderSignal.aborted || !run.signal.aborted))
        run.log.warn("gave up on a tick", { scheduled });
    }
    clearTimeout(expiry);
    detach();
  }
}

function methodOf({ spec }: TimeTrigger): string {
  return spec.method?.toUpperCase() || "POST";
}

function requestOf({ trigger, target }: TriggerRun<TimeTrigger>, scheduled: string): InvokeRequest {
  const path = (trigger.spec.subpath ?? "").toWellFormed().replace(/[^!-~]+/g, encodeURIComponent);
  return {
    target,
    method: methodOf(trigger),
    subpath: path.startsWith("/") ? path : `/${path}`,
    headers: {
      "X-Fission-Timer-Name": trigger.metadata.name,
      "X-Cladding-Scheduled-Time": scheduled,
      // The key keeps a tick that is sent again from being queued twice.
      ...(trigger.spec.invocationMode === "async" && {
        [INVOKE_MODE_HEADER]: "async",
        [DEDUP_KEY_HEADER]: `timer ${trigger.metadata.name} ${scheduled}`,
      }),
    },
  };
}

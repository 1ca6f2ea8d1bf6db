import { parseSchedule, type Schedule } from "../../api/cron/schedule.ts";
import { TimeTriggers, type TimeTrigger } from "../../api/kinds.ts";
import { HTTP_METHODS } from "../../api/names.ts";
import { messageOf } from "../../base/errors.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import type { Logger } from "../../base/log.ts";
import {
  linkedAbortController,
  MINUTE,
  onAbort,
  SECOND,
  sleepOrAbort,
  whenAborted,
  wholeSecond,
} from "../../base/time.ts";
import { ready, stalled, timestamp } from "../../kube/conditions.ts";
import { keyOf, refOf } from "../../kube/objects.ts";
import type { Delivery, Invoker } from "../../invoke/client.ts";
import type { Job, Source } from "../source.ts";

interface Timer {
  job: Job<TimeTrigger>;
  schedule: Schedule;
  createdAt: number;
  /** Absent until the clock has seen it. */
  next?: number;
}

export interface TimerOptions {
  invoker: Pick<Invoker, "deliver">;
  log: Logger;
  /** See `claimTicks`. */
  claim: (until: number) => Promise<number | undefined>;
}

/** A tick that cannot be delivered is given up when the next is due, but not before the first of these or after the second. */
const PATIENCE_MS = { least: MINUTE, most: 10 * MINUTE };

const METHODS: string[] = HTTP_METHODS.filter((method) => method !== "CONNECT");

/** One clock for all TimeTriggers. It costs the API server one write for each second that has a tick, however many. */
export class Timers implements Source<TimeTrigger> {
  readonly kind = TimeTriggers;
  readonly condition = { type: "Scheduled", failure: "InvalidCron" };
  readonly #options: TimerOptions;
  readonly #timers = new Set<Timer>();
  /** One trigger's calls never overlap. */
  readonly #lanes = new KeyedLimiter(1);
  readonly #calls = new Set<Promise<void>>();

  constructor(options: TimerOptions) {
    this.#options = options;
  }

  async run(job: Job<TimeTrigger>): Promise<void> {
    const { metadata, spec } = job.trigger;
    const createdAt = Date.parse(metadata.creationTimestamp ?? "");
    if (!METHODS.includes(methodOf(job.trigger)))
      return job.report(stalled("InvalidMethod", `Set spec.method to one of ${METHODS.join(", ")}.`));
    let timer: Timer;
    try {
      timer = { job, createdAt, schedule: parseSchedule(spec.cron, createdAt) };
    } catch (error) {
      return job.report(stalled(this.condition.failure, messageOf(error)));
    }
    this.#timers.add(timer);
    job.report(ready("CronRegistered", `The function is called on the schedule "${spec.cron}".`));
    await whenAborted(job.signal);
    this.#timers.delete(timer);
  }

  /**
   * Runs the clock, and resolves once the ticks that it claimed have been delivered. It first makes up those that no
   * leader has claimed. `inheritedAt` is when Fission's timer, which claims none, was last running.
   */
  async onStartedLeading(leaderSignal: AbortSignal, inheritedAt = 0): Promise<void> {
    const startedAt = wholeSecond(Date.now());
    let position = inheritedAt;
    for (;;) {
      await sleepOrAbort(SECOND - (Date.now() % SECOND), leaderSignal);
      if (leaderSignal.aborted) break;
      const now = wholeSecond(Date.now());
      // Taken before the claim, since the term may end during it and nobody else would deliver these.
      const due = [...this.#timers].filter(({ next = 0 }) => next <= now);
      try {
        const claimed = due.length > 0 ? await this.#options.claim(now) : now;
        const after = Math.max(claimed ?? (inheritedAt || startedAt), position, now - PATIENCE_MS.most);
        for (const timer of due) this.#advance(timer, { after, now }, leaderSignal);
        position = now;
      } catch (error) {
        this.#options.log.warn("cannot claim the timers' ticks; will retry", { error });
      }
    }
    await Promise.all(this.#calls);
  }

  #advance(timer: Timer, { after, now }: { after: number; now: number }, leaderSignal: AbortSignal): void {
    const { job, schedule, createdAt } = timer;
    for (timer.next = schedule(Math.max(after, createdAt)); timer.next <= now;) {
      const tick = timer.next;
      timer.next = schedule(tick);
      const deadline = tick + Math.min(Math.max(timer.next - tick, PATIENCE_MS.least), PATIENCE_MS.most);
      const call = this.#lanes.run(keyOf(refOf(job.trigger)), () =>
        this.#fire(job, { tick, deadline }, leaderSignal),
      );
      this.#calls.add(call);
      void call.then(() => this.#calls.delete(call));
    }
  }

  async #fire(
    job: Job<TimeTrigger>,
    { tick, deadline }: { tick: number; deadline: number },
    leaderSignal: AbortSignal,
  ) {
    const scheduled = timestamp(new Date(tick));
    const patience = linkedAbortController();
    const expiry = setTimeout(() => patience.abort(), Math.max(deadline - Date.now(), 0));
    // The end of a term takes back no claim. A change to the trigger does.
    const detach = onAbort(job.signal, () => job.signal.reason === leaderSignal.reason || patience.abort());
    if (Date.now() > deadline) job.log.warn("skipped a tick that is too late", { scheduled });
    else if (!patience.signal.aborted) {
      const waiting = { until: patience.signal, onRefusal: job.note };
      const outcome = await this.#options.invoker.deliver(deliveryOf(job, scheduled), waiting);
      job.note(outcome);
      if (outcome.result === "refused" && (leaderSignal.aborted || !job.signal.aborted))
        job.log.warn("gave a tick up", { scheduled });
    }
    clearTimeout(expiry);
    detach();
  }
}

function methodOf({ spec }: TimeTrigger): string {
  return spec.method?.toUpperCase() || "POST";
}

function deliveryOf({ trigger, fn }: Job<TimeTrigger>, scheduled: string): Delivery {
  const path = (trigger.spec.subpath ?? "").toWellFormed().replace(/[^!-~]+/g, encodeURIComponent);
  return {
    fn,
    method: methodOf(trigger),
    subpath: path.startsWith("/") ? path : `/${path}`,
    headers: { "X-Fission-Timer-Name": trigger.metadata.name, "X-Cladding-Scheduled-Time": scheduled },
  };
}

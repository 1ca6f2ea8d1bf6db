import type { Pod } from "kubernetes-types/core/v1.js";
import { linkedAbortController, SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import { stalled } from "../kube/conditions.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";
import { build, type Order, type Outcome } from "./run-build.ts";

/** Of failures that are not the source's own. */
const ATTEMPTS = 3;

export interface Origin {
  /** Of the source and command alone. */
  inputs: string;
  /** Of those and the deployment that was there. */
  basis: string;
  /** Of the inputs and the builder. */
  attempt: string;
}

export interface Job {
  pkg: Ref;
  environment: Ref;
  pod: Stored<Pod>;
  /** What it was started from. */
  origin: Origin;
  attempts: number;
  /** Why the attempt before this one failed. */
  setback?: string;
  stop: AbortController;
  /** To be aborted when the pod has gone. */
  loss: AbortController;
  state: "running" | "to retry" | Outcome;
  /** The end of the output so far, and what the Package's status has of that. */
  log: string;
  savedLog?: string;
}

export type JobEvents = Record<"onLog" | "onLitter" | "onEnd", (job: Job) => void>;

/** The builds that are under way. They last longer than a reconciler may, and a successor simply starts them again. */
export class Jobs {
  readonly #context: KeyedContext;
  readonly #timeoutMs: number;
  readonly #events: JobEvents;
  readonly #jobs = new Map<string, Job>();
  #leaderSignal = AbortSignal.abort();

  constructor(context: KeyedContext, timeoutMs: number, events: JobEvents) {
    this.#context = context;
    this.#timeoutMs = timeoutMs;
    this.#events = events;
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#leaderSignal = leaderSignal;
  }

  get(pkg: Ref): Job | undefined {
    return this.#jobs.get(keyOf(pkg));
  }

  hasEnded(pkg: Ref): boolean {
    return typeof this.get(pkg)?.state === "object";
  }

  runningIn(tenant: string): Job[] {
    return [...this.#jobs.values()].filter(
      ({ pkg, state }) => pkg.namespace === tenant && state === "running",
    );
  }

  runningFor({ namespace, name }: Ref): Job[] {
    return this.runningIn(namespace).filter(({ environment }) => environment.name === name);
  }

  start(order: Order, origin: Origin): Job {
    const pkg = refOf(order.pkg);
    const { attempts = 0, setback } = this.get(pkg) ?? {};
    this.drop(pkg);
    const job: Job = {
      pkg,
      environment: refOf(order.env),
      pod: order.pod,
      origin,
      attempts: attempts + 1,
      setback,
      stop: linkedAbortController(this.#leaderSignal),
      loss: linkedAbortController(),
      state: "running",
      log: "",
    };
    this.#jobs.set(keyOf(pkg), job);
    void this.#run(job, order);
    return job;
  }

  noteSaved(pkg: Ref, log: string | undefined): void {
    const job = this.get(pkg);
    if (job && log !== undefined) job.savedLog = log;
  }

  /** Stops it if it still runs. */
  drop(pkg: Ref): void {
    this.get(pkg)?.stop.abort();
    this.#jobs.delete(keyOf(pkg));
  }

  async #run(job: Job, order: Order): Promise<void> {
    const onLog = (log: string) => {
      job.log = log;
      this.#events.onLog(job);
    };
    const onLitter = () => this.#events.onLitter(job);
    const outcome = await withDeadline(this.#timeoutMs, job.stop.signal, async (signal): Promise<Outcome> => {
      const ended = await build(this.#context, order, { signal, podGone: job.loss.signal, onLog, onLitter });
      if (!signal.aborted || "stored" in ended) return ended;
      const message = `The build took longer than ${this.#timeoutMs / SECOND} s. Shorten it, or raise buildermgr.timeoutSeconds.`;
      return { failure: stalled("BuildTimedOut", message), mayPass: false };
    });
    const again = "failure" in outcome && outcome.mayPass && job.attempts < ATTEMPTS;
    if (again) {
      job.setback = `Attempt ${job.attempts} of ${ATTEMPTS} failed: ${outcome.failure.message}`;
      await sleepOrAbort(2 ** job.attempts * SECOND, job.stop.signal);
    }
    job.state = again ? "to retry" : outcome;
    if (job.stop.signal.aborted && this.get(job.pkg) === job) this.drop(job.pkg);
    this.#events.onEnd(job);
  }
}

import { childController, SECOND, sleep, withDeadline } from "../base/time.ts";
import { stalled } from "../kube/conditions.ts";
import { keyOf, refOf, type Ref } from "../kube/objects.ts";
import type { KeyedContext } from "../tenancy/component.ts";
import { build, type Order, type Outcome } from "./build.ts";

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
  /** What it was started from. */
  origin: Origin;
  attempts: number;
  stop: AbortController;
  state: "running" | "to retry" | Outcome;
}

/** The builds that are under way. They last longer than a reconciler may, and a successor simply starts them again. */
export class Jobs {
  readonly #context: KeyedContext;
  readonly #timeoutMs: number;
  readonly #onEnd: (job: Job) => void;
  readonly #jobs = new Map<string, Job>();

  constructor(context: KeyedContext, timeoutMs: number, onEnd: (job: Job) => void) {
    this.#context = context;
    this.#timeoutMs = timeoutMs;
    this.#onEnd = onEnd;
  }

  get(pkg: Ref): Job | undefined {
    return this.#jobs.get(keyOf(pkg));
  }

  runningIn(tenant: string): Job[] {
    return [...this.#jobs.values()].filter(
      ({ pkg, state }) => pkg.namespace === tenant && state === "running",
    );
  }

  start(order: Order, origin: Origin, term: AbortSignal): void {
    const pkg = refOf(order.pkg);
    const attempts = (this.get(pkg)?.attempts ?? 0) + 1;
    this.drop(pkg);
    const job: Job = {
      pkg,
      environment: refOf(order.env),
      origin,
      attempts,
      stop: childController(term),
      state: "running",
    };
    this.#jobs.set(keyOf(pkg), job);
    void this.#run(job, order);
  }

  /** Stops it if it still runs. */
  drop(pkg: Ref): void {
    this.get(pkg)?.stop.abort();
    this.#jobs.delete(keyOf(pkg));
  }

  async #run(job: Job, order: Order): Promise<void> {
    const outcome = await withDeadline(this.#timeoutMs, job.stop.signal, async (signal): Promise<Outcome> => {
      const ended = await build(this.#context, order, signal);
      if (!signal.aborted || "stored" in ended) return ended;
      const message = `The build took longer than ${this.#timeoutMs / SECOND} s. Shorten it, or raise buildermgr.timeoutSeconds.`;
      return { log: ended.log, failure: stalled("BuildTimedOut", message), mayPass: false };
    });
    const again = "failure" in outcome && outcome.mayPass && job.attempts < ATTEMPTS;
    if (again) await sleep(2 ** job.attempts * SECOND, job.stop.signal);
    job.state = again ? "to retry" : outcome;
    if (job.stop.signal.aborted && this.get(job.pkg) === job) this.drop(job.pkg);
    this.#onEnd(job);
  }
}

/**
 * Runs builds in the background, because a build can last longer than a reconcile may. Builds are tracked only in
 * memory, so a new leader starts them again.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { Listeners } from "../base/listeners.ts";
import { backoff, linkedAbortController, MINUTE, SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import type { KeyedContext } from "../component/context.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { failure, runBuild, type BuildRequest, type BuildResult } from "./run-build.ts";

/** The failures that the source did not cause. A build that has one is tried up to `MAX_ATTEMPTS` times. */
const RETRYABLE_REASONS = ["SourceUnavailable", "BuilderLost", "UploadFailed"];
const MAX_ATTEMPTS = 3;

/** Hashes of what a build was started from. */
export interface InputHashes {
  /** Covers the source, the build command and the name of the Environment. */
  inputs: string;
  /** Covers `inputs` and the deployment archive that the Package had. */
  spec: string;
  /** Covers `inputs` and the Environment's builder. */
  attempt: string;
}

export interface Build {
  pkg: Ref;
  environment: Ref;
  pod: Stored<Pod>;
  hashes: InputHashes;
  attempts: number;
  /** Why the previous attempt failed. */
  lastError?: string;
  stop: AbortController;
  /** Abort this when the pod no longer exists. */
  podGone: AbortController;
  state: { phase: "running" | "awaitingRetry" } | BuildResult;
  /** The end of the output so far. */
  log: string;
  /** The output that was last written to the Package's status. */
  savedLog?: string;
}

type BuildEvent = [build: Build, event: "log" | "ended"];

export class RunningBuilds {
  readonly #context: KeyedContext;
  readonly #timeoutMs: number;
  readonly #retire: (pod: Stored<Pod>) => void;
  readonly #listeners = new Listeners<BuildEvent>();
  readonly #builds = new Map<string, Build>();
  #leaderSignal = AbortSignal.abort();

  /** `retire` is called for a pod that a build could not clean up. */
  constructor(context: KeyedContext, timeoutMs: number, retire: (pod: Stored<Pod>) => void) {
    this.#context = context;
    this.#timeoutMs = timeoutMs;
    this.#retire = retire;
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#leaderSignal = leaderSignal;
  }

  /** Calls `listener` when a build has new output, and when an attempt ends. */
  onChange(listener: (...event: BuildEvent) => void): void {
    this.#listeners.add(listener);
  }

  get(pkg: Ref): Build | undefined {
    return this.#builds.get(keyOf(pkg));
  }

  hasEnded(pkg: Ref): boolean {
    return ["succeeded", "failed"].includes(this.get(pkg)?.state.phase ?? "");
  }

  runningIn(tenant: string): Build[] {
    const running = [...this.#builds.values()].filter(({ state }) => state.phase === "running");
    return running.filter(({ pkg }) => pkg.namespace === tenant);
  }

  runningFor({ namespace, name }: Ref): Build[] {
    return this.runningIn(namespace).filter(({ environment }) => environment.name === name);
  }

  /** Starts the first attempt of a build, or the next attempt of a build that is awaiting a retry. */
  start(request: BuildRequest, hashes: InputHashes): Build {
    const pkg = refOf(request.pkg);
    const { attempts = 0, lastError } = this.get(pkg) ?? {};
    this.remove(pkg);
    const build: Build = {
      pkg,
      environment: refOf(request.env),
      pod: request.pod,
      hashes,
      attempts: attempts + 1,
      lastError,
      stop: linkedAbortController(this.#leaderSignal),
      podGone: linkedAbortController(),
      state: { phase: "running" },
      log: "",
    };
    this.#builds.set(keyOf(pkg), build);
    void this.#run(build, request);
    return build;
  }

  markLogSaved(pkg: Ref, log: string | undefined): void {
    const build = this.get(pkg);
    if (build && log !== undefined) build.savedLog = log;
  }

  /** Removes the Package's build, and stops it if it is still running. */
  remove(pkg: Ref): void {
    this.get(pkg)?.stop.abort();
    this.#builds.delete(keyOf(pkg));
  }

  async #run(build: Build, request: BuildRequest): Promise<void> {
    const onLog = (log: string) => {
      build.log = log;
      this.#listeners.call(build, "log");
    };
    const hooks = { podGone: build.podGone.signal, onLog, onNeedsCleanup: () => this.#retire(build.pod) };
    const result = await withDeadline<BuildResult>(this.#timeoutMs, build.stop.signal, async (signal) => {
      const ended = await runBuild(this.#context, request, { ...hooks, signal });
      if (!signal.aborted || ended.phase === "succeeded") return ended;
      const message = `The build took longer than ${this.#timeoutMs / SECOND} s. Shorten it, or raise buildermgr.timeoutSeconds.`;
      return failure("BuildTimedOut", message);
    });
    const willRetry =
      result.phase === "failed" &&
      RETRYABLE_REASONS.includes(result.condition.reason) &&
      build.attempts < MAX_ATTEMPTS;
    if (willRetry) {
      build.lastError = `Attempt ${build.attempts} of ${MAX_ATTEMPTS} failed: ${result.condition.message}`;
      await sleepOrAbort(backoff(build.attempts, 2 * SECOND, MINUTE), build.stop.signal);
    }
    build.state = willRetry ? { phase: "awaitingRetry" } : result;
    if (build.stop.signal.aborted && this.get(build.pkg) === build) this.remove(build.pkg);
    this.#listeners.call(build, "ended");
  }
}

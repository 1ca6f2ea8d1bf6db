/**
 * Watches the cluster for violations of the takeover's invariants, and keeps the logs and counters of pods
 * that are deleted.
 */

import { existsSync, linkSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import type { Pod } from "kubernetes-types/core/v1.js";
import { KEYS_PATH } from "../../../src/api/key-rotation.ts";
import { Environments } from "../../../src/api/kinds.ts";
import { Port } from "../../../src/api/names.ts";
import { getOrCreate } from "../../../src/base/data.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../../src/base/time.ts";
import { Pods } from "../../../src/kube/kinds.ts";
import { listAndWatch } from "../../../src/kube/reflector.ts";
import type { Kind, KubeObject, Stored } from "../../../src/kube/objects.ts";
import { request } from "../../support/load.ts";
import { cluster } from "../fixtures.ts";
import { NODE_1, NODE_2 } from "../node/config.ts";
import { pathOn } from "../node/processes.ts";
import { CONTROL_PLANE, FISSION_IMAGES } from "./fission-install.ts";

/** Each node's /var/log, as this process reaches it. */
const LOG_FOLDERS = [NODE_1, NODE_2].map(({ name }) => pathOn(name, "/var/log"));

/** The subfolder that holds hard links to the pods' logs. It is saved with the node's own logs. */
const KEPT = "kept";

const FISSION_401_LOG = "HMAC verification failed";
const AUTH_FAILURES = /^cladding_auth_failures_total(\{.*\})? (\d+)$/gm;

// Pods are told apart by image, so that a bug in Cladding's own way of telling them apart cannot hide from
// the test.
const runs = (pod: Pod, name: string, image: string) =>
  pod.spec!.containers.some((each) => (!name || each.name === name) && each.image!.startsWith(image));
export const isCladdingPod = (pod: Pod) => runs(pod, "", "localhost/cladding:");
export const isFissionComponentPod = (pod: Pod) => runs(pod, "", `${FISSION_IMAGES}fission-bundle:`);
export const hasFissionFetcher = (pod: Pod) => runs(pod, "fetcher", FISSION_IMAGES);

const isRunning = ({ status }: Pod) => (status?.containerStatuses ?? []).some(({ state }) => state?.running);
const nameOf = ({ metadata }: Stored) => `${metadata.namespace}/${metadata.name}`;

/** Makes a hard link to each pod's log, which survives when the kubelet rotates or deletes the original. */
function keepLogs(logs: string): void {
  for (const pod of readdirSync(join(logs, "pods"))) {
    try {
      for (const path of readdirSync(join(logs, "pods", pod), { recursive: true, encoding: "utf8" })) {
        const from = join(logs, "pods", pod, path);
        const to = join(logs, KEPT, `${pod}_${path.replace("/", "_")}_${statSync(from).ino}`);
        if (path.endsWith(".log") && !existsSync(to)) linkSync(from, to);
      }
    } catch {
      // The pod has just gone.
    }
  }
}

export class InvariantWatcher {
  readonly #stop = linkedAbortController();
  readonly #pods = new Map<string, Stored<Pod>>();
  /** The counts, by container and series, because a counter restarts from zero with its process. */
  readonly #authFailures = new Map<string, number>();
  #violations: string[] = [];
  #guarding: AbortController | undefined;
  /** For each pod of Fission's executor, when it was first seen and when its deletion began. */
  readonly #fissionExecutors = new Map<string, { from: number; until: number }>();

  constructor() {
    this.#watch(Pods, this.#stop.signal, (pod, deleted) => this.#onPod(pod, deleted));
    for (const logs of LOG_FOLDERS) mkdirSync(join(logs, KEPT));
    void this.#every(SECOND / 2, () => LOG_FOLDERS.forEach(keepLogs));
    void this.#every(3 * SECOND, () => this.#scrape());
  }

  stop(): void {
    this.#stop.abort();
  }

  /** Starts to report any write to an Environment whose tenant still has a pod that Fission created. */
  guardEnvironments(): void {
    this.#guarding = linkedAbortController(this.#stop.signal);
    const versions = new Map<string, string>();
    // Versions are compared, because the watch lists every object again when the CRD is replaced.
    this.#watch(Environments, this.#guarding.signal, (environment) => {
      const { namespace, uid, resourceVersion } = environment.metadata;
      const isWritten = (versions.get(uid) ?? resourceVersion) !== resourceVersion;
      versions.set(uid, resourceVersion);
      const old = this.#all().find(
        (pod) =>
          pod.metadata.namespace === namespace && hasFissionFetcher(pod) && !pod.metadata.deletionTimestamp,
      );
      if (old && isWritten)
        this.#recordViolation(`Environment ${nameOf(environment)} was written beside ${nameOf(old)}`);
    });
  }

  /** Stops that check. Call it when Fission is in charge again, because Fission may write Environments. */
  stopGuardingEnvironments(): void {
    this.#guarding?.abort();
  }

  hadFissionExecutorAt(time: number): boolean {
    return [...this.#fissionExecutors.values()].some(({ from, until }) => from <= time && time <= until);
  }

  /** Returns the violations since the last call, and forgets them. */
  takeViolations(): string[] {
    return this.#violations.splice(0);
  }

  /** Returns every 401 that Fission or Cladding has sent so far. */
  async unauthorizedResponses(): Promise<string[]> {
    LOG_FOLDERS.forEach(keepLogs);
    await this.#scrape();
    const kept = LOG_FOLDERS.flatMap((logs) =>
      readdirSync(join(logs, KEPT)).map((name) => join(logs, KEPT, name)),
    );
    const logged = kept.flatMap((path) =>
      readFileSync(path, "utf8")
        .split("\n")
        // The tenant controller asks each server once whether it would accept an unsigned request.
        .filter((line) => line.includes(FISSION_401_LOG) && !line.includes(KEYS_PATH))
        .map((line) => `${basename(path)}: ${line}`),
    );
    const counted = [...this.#authFailures].flatMap(([series, count]) =>
      Array.from({ length: count }, (_, i) => `${series} #${i + 1}`),
    );
    return [...logged, ...counted];
  }

  #all(): Stored<Pod>[] {
    return [...this.#pods.values()];
  }

  #recordViolation(violation: string): void {
    this.#violations.push(`${new Date().toISOString()} ${violation}`);
  }

  #onPod(pod: Stored<Pod>, deleted: boolean): void {
    const { uid, namespace } = pod.metadata;
    if (!this.#pods.has(uid) && namespace !== CONTROL_PLANE && isCladdingPod(pod)) {
      const storage = this.#all().find(
        (each) =>
          each.metadata.labels?.svc === "storagesvc" && isFissionComponentPod(each) && isRunning(each),
      );
      if (storage) this.#recordViolation(`${nameOf(pod)} was created while ${nameOf(storage)} ran`);
    }
    if (pod.metadata.labels?.svc === "executor" && isFissionComponentPod(pod)) {
      const life = getOrCreate(this.#fissionExecutors, uid, () => ({ from: Date.now(), until: Infinity }));
      if (deleted || pod.metadata.deletionTimestamp) life.until = Math.min(life.until, Date.now());
    }
    if (deleted) this.#pods.delete(uid);
    else this.#pods.set(uid, pod);
  }

  #watch<T extends KubeObject>(
    kind: Kind<T>,
    signal: AbortSignal,
    onChange: (object: Stored<T>, deleted: boolean) => void,
  ): void {
    void listAndWatch(
      { kube: cluster.kube, kind },
      {
        replace: ({ items }) => items.forEach((object) => onChange(object, false)),
        change: onChange,
        health: (error) =>
          error && kind.kind === "Pod" && this.#recordViolation("the watch of pods may have missed one"),
      },
      signal,
    );
  }

  async #every(ms: number, work: () => unknown): Promise<void> {
    for (const { signal } = this.#stop; !signal.aborted; await sleepOrAbort(ms, signal)) await work();
  }

  async #scrape(): Promise<void> {
    const components = this.#all().filter(
      (pod) => pod.metadata.namespace === CONTROL_PLANE && isCladdingPod(pod) && isRunning(pod),
    );
    await Promise.all(
      components.map(async (pod) => {
        const origin = `http://${pod.status!.podIP!}:${Port.health}`;
        const { text } = await request(origin, "/metrics").catch(() => ({ text: "" }));
        const process = `${nameOf(pod)} ${pod.status!.containerStatuses![0]!.restartCount}`;
        for (const [, labels = "", count] of text.matchAll(AUTH_FAILURES)) {
          const series = `${process} ${labels}`;
          this.#authFailures.set(series, Math.max(Number(count), this.#authFailures.get(series) ?? 0));
        }
      }),
    );
  }
}

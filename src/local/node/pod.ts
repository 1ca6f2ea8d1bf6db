/** Runs one pod on the embedded node and reports its status. */

import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Pod, PodCondition, PodStatus } from "kubernetes-types/core/v1.js";
import { withRetry } from "../../base/http-client.ts";
import {
  backoff,
  linkedAbortController,
  jitter,
  MAX_TIMER_MS,
  MINUTE,
  SECOND,
  sleepOrAbort,
  whenAborted,
} from "../../base/time.ts";
import { hasStatus, ignoreStatus, pathOf } from "../../kube/client.ts";
import { timestamp } from "../../kube/conditions.ts";
import { Pods } from "../../kube/kinds.ts";
import { LOOPBACK, PORT_MAP_CONDITION, type PortMap } from "../../kube/address-resolver.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { ContainerProcess } from "./container.ts";
import { ContainerWaitingError, type NodeContext } from "./context.ts";
import { Volumes } from "./volumes.ts";

const VOLUME_REFRESH_MS = 10 * SECOND;

/** The processes, ports and volumes of one pod, from when it is scheduled until it is deleted. */
export class PodProcesses {
  readonly pod: Stored<Pod>;
  readonly containers: ContainerProcess[];
  /** Resolves when the pod's processes have ended and its folder is removed. */
  readonly finished: Promise<void>;
  readonly #node: NodeContext;
  readonly #dir: string;
  readonly #volumes: Volumes;
  readonly #ports: PortMap = {};
  readonly #allocated: number[] = [];
  readonly #terminating = linkedAbortController();
  readonly #startTime = timestamp(new Date());
  #conditions: PodCondition[] = [];
  readonly #grace = linkedAbortController();
  #statusWrites = Promise.resolve();
  #statusWriteQueued = false;
  #forceStopped = false;
  #annotations: string;
  #refreshPause = linkedAbortController(this.#terminating.signal);

  constructor(pod: Stored<Pod>, node: NodeContext) {
    const scope = { kube: node.kube, pod, signal: this.#terminating.signal };
    this.pod = pod;
    this.#node = node;
    this.#annotations = JSON.stringify(pod.metadata.annotations ?? {});
    this.#dir = join(node.dir, "pods", pod.metadata.uid);
    this.#volumes = new Volumes(scope, this.#dir);
    const context = {
      ...scope,
      node,
      volumes: this.#volumes,
      ports: this.#ports,
      onChange: () => this.#queueStatusWrite(),
    };
    this.containers = (pod.spec?.containers ?? []).map(
      (container) => new ContainerProcess(container, context),
    );
    this.finished = this.#run().catch((error: unknown) =>
      node.log.error("pod failed", { ...refOf(pod), error }),
    );
  }

  /** Refreshes the volumes immediately if the pod's annotations have changed, as the kubelet does. */
  updateAnnotations({ metadata }: Stored<Pod>): void {
    const before = this.#annotations;
    this.#annotations = JSON.stringify(metadata.annotations ?? {});
    if (this.#annotations !== before) this.#refreshPause.abort();
  }

  /** Starts a graceful shutdown. A later call can shorten the grace period. */
  terminate(graceMs: number): void {
    setTimeout(() => this.#grace.abort(), Math.min(graceMs, MAX_TIMER_MS)).unref();
    this.#terminating.abort();
  }

  /**
   * Stops the pod without a grace period or API writes. Use it when the Pod is already deleted or the cluster
   * is stopping.
   */
  forceStop(): Promise<void> {
    this.#forceStopped = true;
    this.terminate(0);
    return this.finished;
  }

  async #run(): Promise<void> {
    const { signal } = this.#terminating;
    await this.#prepare();
    const running = this.containers.map((container) => container.run());
    const refreshing = this.#refreshVolumes();

    await whenAborted(signal);
    await Promise.all([
      ...this.containers.map((container) => container.stop(this.#grace.signal)),
      ...running,
      refreshing,
    ]);
    for (const port of this.#allocated) this.#node.block.release(port);
    await rm(this.#dir, { recursive: true, force: true });

    // A terminating Pod remains in the API server until its node deletes it.
    const options = { uid: this.pod.metadata.uid, gracePeriodSeconds: 0 };
    await this.#retryApiRequest(() => this.#node.kube.delete(Pods, refOf(this.pod), options));
  }

  async #prepare(): Promise<void> {
    const { signal } = this.#terminating;
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        if (this.pod.spec?.initContainers?.length) {
          throw new ContainerWaitingError(
            "ErrImagePull",
            "The embedded cluster runs no init containers. Remove them, or use a real cluster.",
          );
        }
        const declared = this.pod.spec?.containers.flatMap(({ ports = [] }) => ports) ?? [];
        for (const { containerPort, hostPort } of declared)
          this.#ports[containerPort] ??= hostPort ?? (await this.#allocatePort());
        return await this.#volumes.sync();
      } catch (error) {
        // Do not report the first failures: a new namespace gets its kube-root-ca.crt after a short delay.
        if (failures > 4) for (const container of this.containers) container.setWaiting(error);
        await sleepOrAbort(backoff(failures, 100, 5 * SECOND), signal);
      }
    }
  }

  async #allocatePort(): Promise<number> {
    const port = await this.#node.block.allocate();
    this.#allocated.push(port);
    return port;
  }

  async #refreshVolumes(): Promise<void> {
    const { signal } = this.#terminating;
    for (;;) {
      await sleepOrAbort(jitter(VOLUME_REFRESH_MS), this.#refreshPause.signal);
      if (signal.aborted) return;
      if (this.#refreshPause.signal.aborted) this.#refreshPause = linkedAbortController(signal);
      // As on a real node, the files stay unchanged if their Secret or ConfigMap was deleted.
      await this.#volumes.sync().catch(() => undefined);
    }
  }

  /** Queues a status write. Writes run one at a time, and each sends the latest status. */
  #queueStatusWrite(): void {
    if (this.#statusWriteQueued) return;
    this.#statusWriteQueued = true;
    this.#statusWrites = this.#statusWrites.then(async () => {
      await sleepOrAbort(5);
      this.#statusWriteQueued = false;
      await this.#retryApiRequest(() => this.#writeStatus()).catch((error: unknown) => {
        this.#node.log.warn("cannot write a pod's status", { ...refOf(this.pod), error });
      });
    });
  }

  #writeStatus(): Promise<unknown> {
    const operations = [
      { op: "test", path: "/metadata/uid", value: this.pod.metadata.uid },
      ...Object.entries(this.#status()).map(([field, value]: [string, unknown]) => ({
        op: "add",
        path: `/status/${field}`,
        value,
      })),
    ];
    const headers = { "content-type": "application/json-patch+json" };
    const request = {
      method: "PATCH",
      target: pathOf(Pods, refOf(this.pod), "status"),
      headers,
      body: JSON.stringify(operations),
    };
    return this.#node.kube.json(request).catch(ignoreStatus(404));
  }

  async #retryApiRequest(request: () => Promise<unknown>): Promise<void> {
    const attempt = async () => this.#forceStopped || request();
    await withRetry(attempt, {
      retryForMs: 5 * MINUTE,
      isRetryable: (error) => !hasStatus(error, 400, 403, 422),
    });
  }

  #status(): PodStatus {
    const containerStatuses = this.containers.map(({ status }) => status);
    const ready = containerStatuses.every((container) => container.ready);
    const condition = (type: string, isTrue: boolean, message?: string): PodCondition => {
      const status = isTrue ? "True" : "False";
      const before = this.#conditions.find((each) => each.type === type && each.status === status);
      return {
        type,
        status,
        message,
        lastTransitionTime: before?.lastTransitionTime ?? timestamp(new Date()),
      };
    };
    this.#conditions = [
      condition("PodScheduled", true),
      condition("Initialized", true),
      condition("ContainersReady", ready),
      condition("Ready", ready),
      condition(PORT_MAP_CONDITION, true, JSON.stringify(this.#ports)),
    ];
    const phase = containerStatuses.every(({ containerID }) => containerID) ? "Running" : "Pending";
    return {
      phase,
      startTime: this.#startTime,
      conditions: this.#conditions,
      containerStatuses,
      hostIP: LOOPBACK,
      hostIPs: [{ ip: LOOPBACK }],
      podIP: LOOPBACK,
      podIPs: [{ ip: LOOPBACK }],
    };
  }
}

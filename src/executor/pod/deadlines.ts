/**
 * Stops pods by a deadline, even if they have a request or a WebSocket open. This applies to the pods that
 * hold a withdrawn Secret, and to those of a tenant that is suspended or leaving.
 */

import { isDeploymentBacked, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import type { Logger } from "../../base/log.ts";
import { SECOND } from "../../base/time.ts";
import { periodic } from "../../base/periodic.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Ref } from "../../kube/objects.ts";
import { findWithdrawal } from "./loaded-secrets.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { MAX_STOP_MS, SHORT_GRACE_SECONDS, type PodLifecycle } from "../pool/pod-lifecycle.ts";
import { isWorker } from "../../api/workers.ts";

export interface PodDeadlinesOptions {
  kube: KubeClient;
  caches: ExecutorCaches;
  lifecycle: PodLifecycle;
  log: Logger;
}

/** Allows for a request that a router accepted before it saw the suspension. */
const SUSPENSION_MARGIN_MS = 5 * SECOND;

/**
 * A deleted Secret counts as changed, and not as withdrawn, if it is created again within half of the
 * function's timeout. These are the limits of that time.
 */
const RECREATE_GRACE_MS = { min: 2 * SECOND, max: 10 * SECOND };

/** The kubelet leaves this long between SIGTERM and SIGKILL, after the grace period. */
const KILL_MS = 2 * SECOND;

const SWEEP_EVERY_MS = SECOND / 2;

export class PodDeadlines {
  readonly #options: PodDeadlinesOptions;
  /** When each tenant was suspended or began to leave. */
  readonly #stoppedAt = new Map<string, number>();
  /**
   * The keys are the UIDs of pods. Once a withdrawal is confirmed, the pod stops even if the Secret is
   * created again.
   */
  readonly #withdrawals = new Map<string, { since: number; isConfirmed: boolean }>();
  readonly #inProgress = new Map<string, Promise<void>>();

  constructor(options: PodDeadlinesOptions) {
    const { tenants, pods } = options.caches;
    this.#options = options;
    tenants.onChange((tenant) => {
      const phase = tenants.phaseOf(tenant);
      if (phase !== "suspended" && phase !== "leaving") this.#stoppedAt.delete(tenant);
      else if (!this.#stoppedAt.has(tenant)) this.#stoppedAt.set(tenant, Date.now());
    });
    pods.onChange(({ object, deleted }) => deleted && this.#withdrawals.delete(object.metadata.uid));
  }

  /** Checks the pods that may have a deadline twice a second, until `signal` aborts. */
  run(signal: AbortSignal): Promise<void> {
    const { caches, log } = this.#options;
    return periodic({ name: "pod-deadlines", intervalMs: SWEEP_EVERY_MS, log, signal }, () => {
      const ofStoppedTenants = [...this.#stoppedAt.keys()]
        .flatMap((tenant) => caches.tenants.namespacesOf(tenant))
        .flatMap(caches.pods.inNamespace);
      // This is not awaited, so that a request that hangs on one tenant's pod delays no other pod.
      void this.enforce([...ofStoppedTenants, ...caches.podsWithSecrets()], signal);
    });
  }

  /**
   * Takes the step that is due for each pod. Call this before deleting the pods' Deployment. Kubernetes would
   * otherwise give each pod the grace period that its tenant has chosen, and not every kubelet can shorten
   * that afterwards.
   */
  async enforce(pods: FunctionPod[], signal: AbortSignal): Promise<void> {
    const { log } = this.#options;
    await Promise.all(
      // A worker stops with its pod.
      pods
        .filter((pod) => !isWorker(pod))
        .map((pod) => {
          const { uid } = pod.metadata;
          const step =
            this.#inProgress.get(uid) ??
            this.#enforceOn(pod, signal)
              .catch((error: unknown) => {
                if (!signal.aborted) log.warn("cannot stop a pod", { ...refOf(pod), error });
              })
              .finally(() => this.#inProgress.delete(uid));
          this.#inProgress.set(uid, step);
          return step;
        }),
    );
  }

  async #enforceOn(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    const { kube, caches, lifecycle } = this.#options;
    const tenant = caches.tenants.tenantOf(namespaceOf(pod));
    const timeoutMs = Math.min(lifecycle.timeoutOf(pod), MAX_STOP_MS);
    const withdrawnAt = await this.#trackWithdrawal(pod, tenant, timeoutMs, signal);
    const stoppedAt = this.#stoppedAt.get(tenant);
    const deadlines = [
      ...(withdrawnAt === undefined ? [] : [withdrawnAt + timeoutMs - KILL_MS - SWEEP_EVERY_MS]),
      ...(stoppedAt === undefined ? [] : [stoppedAt + timeoutMs + SUSPENSION_MARGIN_MS]),
    ];
    if (deadlines.length === 0) return;

    const { uid, annotations, deletionTimestamp = "" } = pod.metadata;
    // An earlier leader may have recorded a deadline. So may the reaper, which allows a stream its whole
    // duration.
    const recorded = Date.parse(annotations?.[Annotation.drainUntil] ?? "") || Infinity;
    const deadline = Math.min(...deadlines, recorded);
    const secondsLeft = Math.max(Math.floor((deadline - Date.now()) / SECOND), 1);
    const ownGrace = Math.max(pod.spec?.terminationGracePeriodSeconds ?? Infinity, 1);
    const remove = (gracePeriodSeconds: number) =>
      kube.delete(Pods, refOf(pod), { uid, gracePeriodSeconds, signal });

    if (isDeleting(pod)) {
      if (Date.parse(deletionTimestamp) > Date.now() + (secondsLeft + SHORT_GRACE_SECONDS) * SECOND)
        await remove(secondsLeft);
    } else if (isDeploymentBacked(pod) || stateOf(pod) === "warm") {
      // In the other cases, the deletion of the pod's Deployment stops the pod before the deadline.
      if (withdrawnAt !== undefined || ownGrace >= secondsLeft) await remove(Math.min(ownGrace, secondsLeft));
    } else if (secondsLeft <= SHORT_GRACE_SECONDS) await remove(secondsLeft);
    // The reaper deletes the pod before the deadline if its requests end.
    else if (stateOf(pod) !== "draining" || deadline < recorded)
      await lifecycle.retire(pod, signal, deadline);
  }

  /**
   * Updates the record of the pod's withdrawn Secret. Returns when the Secret was withdrawn, once that is
   * confirmed.
   */
  async #trackWithdrawal(pod: FunctionPod, tenant: string, timeoutMs: number, signal: AbortSignal) {
    const { caches, log } = this.#options;
    const { uid } = pod.metadata;
    const known = this.#withdrawals.get(uid);
    if (known?.isConfirmed) return known.since;
    const withdrawal = findWithdrawal(pod, tenant, caches.secrets);
    if (!withdrawal) {
      this.#withdrawals.delete(uid);
      return undefined;
    }

    const since = Math.min(known?.since ?? Date.now(), withdrawal.clearedAt ?? Infinity);
    const state = { since, isConfirmed: false };
    this.#withdrawals.set(uid, state);
    if (withdrawal.clearedAt === undefined) {
      const graceMs = Math.min(Math.max(timeoutMs / 2, RECREATE_GRACE_MS.min), RECREATE_GRACE_MS.max);
      if (Date.now() - since < graceMs || (await this.#exists(withdrawal.secret, signal))) return undefined;
    }
    state.isConfirmed = true;
    log.info("stopping a pod that holds a withdrawn Secret", {
      tenant,
      ...refOf(pod),
      secret: withdrawal.secret.name,
    });
    return since;
  }

  /** Asks the API server whether the Secret exists, because the watch may be behind. */
  async #exists({ namespace, name }: Ref, signal: AbortSignal): Promise<boolean> {
    const scope = { namespace, fieldSelector: `metadata.name=${name}`, metadataOnly: true };
    return (await this.#options.kube.list(Secrets, scope, { signal })).items.length > 0;
  }
}

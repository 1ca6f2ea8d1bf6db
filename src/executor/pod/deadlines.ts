import { isDeploymentBacked, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import type { Logger } from "../../base/log.ts";
import { MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Ref } from "../../kube/objects.ts";
import { withdrawalFrom } from "./loaded-secrets.ts";
import type { Inventory } from "../cache/informers.ts";
import { SHORT_GRACE_SECONDS, type PodActions } from "../pool/pod-lifecycle.ts";

export interface DeadlineOptions {
  kube: KubeClient;
  inventory: Inventory;
  actions: PodActions;
  log: Logger;
}

/** A function's timeout counts up to this, since its tenant chooses it. */
export const LONGEST_STOP_MS = 5 * MINUTE;

/** For a request that a router let in before it heard of the suspension. */
const SUSPENSION_MARGIN_MS = 5 * SECOND;

/** A Secret that is back within half of the function's timeout, and within these, has changed and not been withdrawn. */
const RETURN_MS = { least: 2 * SECOND, most: 10 * SECOND };

/** The kubelet leaves this long between SIGTERM and SIGKILL, after the grace period. */
const KILL_MS = 2 * SECOND;

const SWEEP_EVERY_MS = SECOND / 2;

/**
 * Stops pods by a deadline, even with a request or WebSocket open: those that hold a withdrawn Secret, and those of a
 * tenant that is suspended or leaving.
 */
export class Deadlines {
  readonly #options: DeadlineOptions;
  /** By tenant: since when it has been suspended or leaving. */
  readonly #stoppedAt = new Map<string, number>();
  /** By the pod's UID. Once it is confirmed, the Secret's return changes nothing. */
  readonly #withdrawals = new Map<string, { since: number; isConfirmed: boolean }>();
  readonly #underWay = new Map<string, Promise<void>>();

  constructor(options: DeadlineOptions) {
    const { tenants, pods } = options.inventory;
    this.#options = options;
    tenants.onChange((tenant) => {
      const phase = tenants.phaseOf(tenant);
      if (phase !== "suspended" && phase !== "leaving") this.#stoppedAt.delete(tenant);
      else if (!this.#stoppedAt.has(tenant)) this.#stoppedAt.set(tenant, Date.now());
    });
    pods.onChange(({ object, deleted }) => deleted && this.#withdrawals.delete(object.metadata.uid));
  }

  async onStartedLeading(leaderSignal: AbortSignal): Promise<void> {
    const { inventory } = this.#options;
    while (!leaderSignal.aborted) {
      const ofStopped = [...this.#stoppedAt.keys()]
        .flatMap((tenant) => inventory.tenants.namespacesOf(tenant))
        .flatMap(inventory.pods.inNamespace);
      // A call that hangs on one tenant's pod holds up no other.
      void this.enforce([...ofStopped, ...inventory.podsWithSecrets()], leaderSignal);
      await sleepOrAbort(SWEEP_EVERY_MS, leaderSignal);
    }
  }

  /**
   * Takes the step that is due for each pod. Call it before their Deployment is deleted: Kubernetes would give each the
   * grace period that its tenant has chosen, and not every kubelet shortens that afterwards.
   */
  async enforce(pods: FunctionPod[], signal: AbortSignal): Promise<void> {
    const { log } = this.#options;
    await Promise.all(
      pods.map((pod) => {
        const { uid } = pod.metadata;
        const step =
          this.#underWay.get(uid) ??
          this.#advance(pod, signal)
            .catch((error: unknown) => {
              if (!signal.aborted) log.warn("cannot stop a pod", { ...refOf(pod), error });
            })
            .finally(() => this.#underWay.delete(uid));
        this.#underWay.set(uid, step);
        return step;
      }),
    );
  }

  async #advance(pod: FunctionPod, signal: AbortSignal): Promise<void> {
    const { kube, inventory, actions } = this.#options;
    const tenant = inventory.tenants.tenantOf(namespaceOf(pod));
    const timeoutMs = Math.min(actions.timeoutOf(pod), LONGEST_STOP_MS);
    const withdrawnAt = await this.#withdrawnAt(pod, tenant, timeoutMs, signal);
    const stoppedAt = this.#stoppedAt.get(tenant) ?? Infinity;
    if (Math.min(withdrawnAt, stoppedAt) === Infinity) return;

    const { uid, annotations, deletionTimestamp = "" } = pod.metadata;
    // By an earlier executor, or by the reaper, which allows a stream its whole duration.
    const recorded = Date.parse(annotations?.[Annotation.drainUntil] ?? "") || Infinity;
    const deadline = Math.min(
      withdrawnAt + timeoutMs - KILL_MS - SWEEP_EVERY_MS,
      stoppedAt + timeoutMs + SUSPENSION_MARGIN_MS,
      recorded,
    );
    const left = Math.max(Math.floor((deadline - Date.now()) / SECOND), 1);
    const ownGrace = Math.max(pod.spec?.terminationGracePeriodSeconds ?? Infinity, 1);
    const remove = (gracePeriodSeconds: number) =>
      kube.delete(Pods, refOf(pod), { uid, gracePeriodSeconds, signal });

    if (isDeleting(pod)) {
      if (Date.parse(deletionTimestamp) > Date.now() + (left + SHORT_GRACE_SECONDS) * SECOND)
        await remove(left);
    } else if (isDeploymentBacked(pod) || stateOf(pod) === "warm") {
      // Otherwise it goes in time with its Deployment.
      if (withdrawnAt < Infinity || ownGrace >= left) await remove(Math.min(ownGrace, left));
    } else if (left <= SHORT_GRACE_SECONDS) await remove(left);
    // The reaper deletes it sooner if its requests end.
    else if (stateOf(pod) !== "draining" || deadline < recorded) await actions.retire(pod, signal, deadline);
  }

  /** `Infinity` while it holds no withdrawn Secret. */
  async #withdrawnAt(pod: FunctionPod, tenant: string, timeoutMs: number, signal: AbortSignal) {
    const { inventory, log } = this.#options;
    const { uid } = pod.metadata;
    const known = this.#withdrawals.get(uid);
    if (known?.isConfirmed) return known.since;
    const withdrawal = withdrawalFrom(pod, tenant, inventory.secrets);
    if (!withdrawal) {
      this.#withdrawals.delete(uid);
      return Infinity;
    }

    const since = Math.min(known?.since ?? Date.now(), withdrawal.clearedAt ?? Infinity);
    const state = { since, isConfirmed: false };
    this.#withdrawals.set(uid, state);
    if (withdrawal.clearedAt === undefined) {
      const patienceMs = Math.min(Math.max(timeoutMs / 2, RETURN_MS.least), RETURN_MS.most);
      if (Date.now() - since < patienceMs || (await this.#exists(withdrawal.secret, signal))) return Infinity;
    }
    state.isConfirmed = true;
    log.info("stopping a pod that holds a withdrawn Secret", {
      tenant,
      ...refOf(pod),
      secret: withdrawal.secret.name,
    });
    return since;
  }

  /** Asks the API server, since our watch may be behind. */
  async #exists({ namespace, name }: Ref, signal: AbortSignal): Promise<boolean> {
    const scope = { namespace, fieldSelector: `metadata.name=${name}`, metadataOnly: true };
    return (await this.#options.kube.list(Secrets, scope, { signal })).items.length > 0;
  }
}

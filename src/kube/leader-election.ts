/** Leader election on a Lease, as in client-go. */

import type { Lease, LeaseSpec } from "kubernetes-types/coordination/v1.js";
import type { Logger } from "../base/log.ts";
import { linkedAbortController, jitter, SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import { hasStatus, type KubeClient } from "./client.ts";
import { Informer } from "./informer.ts";
import { Leases } from "./kinds.ts";
import type { Ref, Stored } from "./objects.ts";

export interface LeaderElectorOptions {
  kube: KubeClient;
  log: Logger;
  lease: Ref;
  /** The candidate's unique name. A leader that restarts with the same name leads again at once. */
  identity: string;
  leaseSeconds?: number;
}

/**
 * Competes for a Lease. Expiry is measured on the local clock from the last observed change, so the
 * candidates' clocks need not agree. A leader that loses the Lease stops leading, but its process keeps
 * running.
 */
export class LeaderElector {
  readonly #options: Required<LeaderElectorOptions>;
  #leading?: AbortController;
  #expiry?: NodeJS.Timeout;
  #observed?: { lease: Stored<Lease>; at: number };

  constructor(options: LeaderElectorOptions) {
    this.#options = { leaseSeconds: 15, ...options };
  }

  /** The identity that held the Lease when it was last read. */
  get holder(): string | undefined {
    return this.#observed?.lease.spec?.holderIdentity || undefined;
  }

  get isLeading(): boolean {
    return this.#leading !== undefined;
  }

  /**
   * Competes until `signal` aborts, and then releases the Lease. Each time this candidate becomes the leader,
   * it calls `onStartedLeading` with a signal that aborts when leadership ends. If that call throws, the
   * Lease is released.
   */
  async run(signal: AbortSignal, onStartedLeading: (leaderSignal: AbortSignal) => void): Promise<void> {
    const { kube, log, lease, leaseSeconds } = this.#options;
    const periodMs = (leaseSeconds * SECOND) / 5;
    let pause = linkedAbortController(signal);

    // The watch wakes a standby as soon as the leader releases the Lease. Polling alone would also be
    // correct.
    const scope = { fieldSelector: `metadata.name=${lease.name}` };
    new Informer({ kube, log, signal, kind: Leases, scope })
      .open(lease.namespace)
      .onChange(({ object, deleted }) => {
        if (this.isLeading) return;
        this.#observe(object);
        if (deleted || !this.holder) pause.abort();
      });

    while (!signal.aborted) {
      pause = linkedAbortController(signal);
      const startedAt = performance.now();
      const held = await withDeadline(2 * periodMs, undefined, (attempt) =>
        this.#tryAcquireOrRenew(attempt),
      ).catch(
        (error: unknown) => void (hasStatus(error, 409) || log.warn("cannot reach the lease", { error })),
      );
      try {
        // Stop leading after two thirds of the Lease's duration, well before another candidate may take it.
        if (held) this.#leadUntil(startedAt + (leaseSeconds * SECOND * 2) / 3, signal, onStartedLeading);
        else if (held === false) this.#stopLeading();
      } catch (error) {
        const stack = error instanceof Error && error.stack;
        log.error("cannot start leading; giving the lease back", { error, stack });
        await this.#release();
        // Let the other candidates try first.
        await sleepOrAbort(periodMs, signal);
      }
      await sleepOrAbort(Math.min(jitter(periodMs), this.#untilExpiry() || Infinity), pause.signal);
      pause.abort();
    }
    await this.#release();
  }

  async #tryAcquireOrRenew(signal: AbortSignal): Promise<boolean> {
    const { kube, lease: ref, identity, leaseSeconds } = this.#options;
    const now = new Date().toISOString().replace("Z", "000Z");
    const claim = { holderIdentity: identity, leaseDurationSeconds: leaseSeconds, renewTime: now };
    if (await this.#renewWithoutGet(claim, signal)) return true;

    const lease = await kube.get(Leases, ref, { signal });
    if (!lease) {
      this.#observe(
        await kube.create(Leases, { metadata: ref, spec: { ...claim, acquireTime: now } }, { signal }),
      );
      return true;
    }
    this.#observe(lease);
    const isHolder = this.holder === identity;
    if (!isHolder && this.holder && this.#untilExpiry() > 0) return false;

    const takeover = isHolder
      ? {}
      : { acquireTime: now, leaseTransitions: (lease.spec?.leaseTransitions ?? 0) + 1 };
    this.#observe(
      await kube.update(Leases, { ...lease, spec: { ...lease.spec, ...claim, ...takeover } }, { signal }),
    );
    return true;
  }

  /**
   * Renews the Lease from its last written version, without a GET. Renewals are most of an idle install's
   * requests.
   */
  async #renewWithoutGet(claim: LeaseSpec, signal: AbortSignal): Promise<boolean> {
    const { kube, identity } = this.#options;
    if (!this.#observed || this.holder !== identity) return false;
    const { lease } = this.#observed;
    try {
      this.#observe(await kube.update(Leases, { ...lease, spec: { ...lease.spec, ...claim } }, { signal }));
      return true;
    } catch (error) {
      if (hasStatus(error, 404, 409)) return false;
      throw error;
    }
  }

  #observe(lease: Stored<Lease>): void {
    if (lease.metadata.resourceVersion === this.#observed?.lease.metadata.resourceVersion) return;
    this.#observed = { lease, at: performance.now() };
  }

  #untilExpiry(): number {
    if (!this.#observed) return 0;
    const seconds = this.#observed.lease.spec?.leaseDurationSeconds ?? this.#options.leaseSeconds;
    return Math.max(0, this.#observed.at + seconds * SECOND - performance.now());
  }

  #leadUntil(
    until: number,
    signal: AbortSignal,
    onStartedLeading: (leaderSignal: AbortSignal) => void,
  ): void {
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#stopLeading(), until - performance.now());
    if (this.#leading) return;
    this.#leading = linkedAbortController(signal);
    this.#options.log.info("leading", { lease: this.#options.lease.name });
    onStartedLeading(this.#leading.signal);
  }

  #stopLeading(): void {
    clearTimeout(this.#expiry);
    if (this.#leading) this.#options.log.info("no longer leading", { lease: this.#options.lease.name });
    this.#leading?.abort();
    this.#leading = undefined;
  }

  async #release(): Promise<void> {
    const { kube, log, identity } = this.#options;
    this.#stopLeading();
    if (!this.#observed || this.holder !== identity) return;
    const { lease } = this.#observed;
    const released = { ...lease, spec: { ...lease.spec, holderIdentity: "" } };
    await withDeadline(2 * SECOND, undefined, (signal) => kube.update(Leases, released, { signal })).catch(
      (error: unknown) => log.warn("could not give the lease back; it will expire", { error }),
    );
  }
}

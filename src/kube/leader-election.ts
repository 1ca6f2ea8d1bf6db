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
  /** Unique among the candidates. A restart under the same identity resumes at once. */
  identity: string;
  leaseSeconds?: number;
}

/**
 * Competes for a Lease. Expiry is measured on our own clock from the last change that we saw,
 * so clocks need not agree. Losing the Lease ends the term, not the process.
 */
export class LeaderElector {
  readonly #options: Required<LeaderElectorOptions>;
  #leaderSignal?: AbortController;
  #expiry?: NodeJS.Timeout;
  #seen?: { lease: Stored<Lease>; at: number };

  constructor(options: LeaderElectorOptions) {
    this.#options = { leaseSeconds: 15, ...options };
  }

  /** The identity that held the Lease when we last looked. */
  get holder(): string | undefined {
    return this.#seen?.lease.spec?.holderIdentity || undefined;
  }

  get isLeading(): boolean {
    return this.#leaderSignal !== undefined;
  }

  /**
   * Calls `lead` at the start of each term with a signal for its end. If it throws, the term ends and the Lease goes to
   * another candidate. Resolves after giving the Lease back.
   */
  async run(signal: AbortSignal, onStartedLeading: (leaderSignal: AbortSignal) => void): Promise<void> {
    const { kube, log, lease, leaseSeconds } = this.#options;
    const periodMs = (leaseSeconds * SECOND) / 5;
    let pause = linkedAbortController(signal);

    // The watch only makes a standby quick: it need not sleep on after the leader has given the Lease back.
    const scope = { fieldSelector: `metadata.name=${lease.name}` };
    new Informer({ kube, log, signal, kind: Leases, scope })
      .open(lease.namespace)
      .onChange(({ object, deleted }) => {
        if (this.isLeading) return;
        this.#see(object);
        if (deleted || !this.holder) pause.abort();
      });

    while (!signal.aborted) {
      pause = linkedAbortController(signal);
      const startedAt = performance.now();
      const held = await withDeadline(2 * periodMs, undefined, (attempt) => this.#tryToHold(attempt)).catch(
        (error: unknown) => void (hasStatus(error, 409) || log.warn("cannot reach the lease", { error })),
      );
      try {
        // We step down a third of the Lease's duration before anyone else may take it.
        if (held) this.#extendTerm(startedAt + (leaseSeconds * SECOND * 2) / 3, signal, onStartedLeading);
        else if (held === false) this.#endTerm();
      } catch (error) {
        const stack = error instanceof Error && error.stack;
        log.error("cannot start leading; giving the lease back", { error, stack });
        await this.#resign();
        // The other candidates get the first try.
        await sleepOrAbort(periodMs, signal);
      }
      await sleepOrAbort(Math.min(jitter(periodMs), this.#untilExpiry() || Infinity), pause.signal);
      pause.abort();
    }
    await this.#resign();
  }

  async #tryToHold(signal: AbortSignal): Promise<boolean> {
    const { kube, lease: ref, identity, leaseSeconds } = this.#options;
    const now = new Date().toISOString().replace("Z", "000Z");
    const claim = { holderIdentity: identity, leaseDurationSeconds: leaseSeconds, renewTime: now };
    if (await this.#renewUnread(claim, signal)) return true;

    const lease = await kube.get(Leases, ref, { signal });
    if (!lease) {
      this.#see(
        await kube.create(Leases, { metadata: ref, spec: { ...claim, acquireTime: now } }, { signal }),
      );
      return true;
    }
    this.#see(lease);
    const ours = this.holder === identity;
    if (!ours && this.holder && this.#untilExpiry() > 0) return false;

    const takeover = ours
      ? {}
      : { acquireTime: now, leaseTransitions: (lease.spec?.leaseTransitions ?? 0) + 1 };
    this.#see(
      await kube.update(Leases, { ...lease, spec: { ...lease.spec, ...claim, ...takeover } }, { signal }),
    );
    return true;
  }

  /** Renewals are most of an idle install's requests, and the holder need not read what it wrote last. */
  async #renewUnread(claim: LeaseSpec, signal: AbortSignal): Promise<boolean> {
    const { kube, identity } = this.#options;
    if (!this.#seen || this.holder !== identity) return false;
    const { lease } = this.#seen;
    try {
      this.#see(await kube.update(Leases, { ...lease, spec: { ...lease.spec, ...claim } }, { signal }));
      return true;
    } catch (error) {
      if (hasStatus(error, 404, 409)) return false;
      throw error;
    }
  }

  #see(lease: Stored<Lease>): void {
    if (lease.metadata.resourceVersion === this.#seen?.lease.metadata.resourceVersion) return;
    this.#seen = { lease, at: performance.now() };
  }

  #untilExpiry(): number {
    if (!this.#seen) return 0;
    const seconds = this.#seen.lease.spec?.leaseDurationSeconds ?? this.#options.leaseSeconds;
    return Math.max(0, this.#seen.at + seconds * SECOND - performance.now());
  }

  #extendTerm(
    until: number,
    signal: AbortSignal,
    onStartedLeading: (leaderSignal: AbortSignal) => void,
  ): void {
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#endTerm(), until - performance.now());
    if (this.#leaderSignal) return;
    this.#leaderSignal = linkedAbortController(signal);
    this.#options.log.info("leading", { lease: this.#options.lease.name });
    onStartedLeading(this.#leaderSignal.signal);
  }

  #endTerm(): void {
    clearTimeout(this.#expiry);
    if (this.#leaderSignal) this.#options.log.info("no longer leading", { lease: this.#options.lease.name });
    this.#leaderSignal?.abort();
    this.#leaderSignal = undefined;
  }

  async #resign(): Promise<void> {
    const { kube, log, identity } = this.#options;
    this.#endTerm();
    if (!this.#seen || this.holder !== identity) return;
    const { lease } = this.#seen;
    const released = { ...lease, spec: { ...lease.spec, holderIdentity: "" } };
    await withDeadline(2 * SECOND, undefined, (signal) => kube.update(Leases, released, { signal })).catch(
      (error: unknown) => log.warn("could not give the lease back; it will expire", { error }),
    );
  }
}

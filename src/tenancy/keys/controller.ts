/**
 * Runs the tenant controller's work on keys: it rotates them, counts the pods that accept unsigned requests,
 * and answers `clad keys status`.
 */

import { FIRST_EPOCH, type KeyStatus } from "../../api/key-rotation.ts";
import { EVERY_TENANT } from "../../api/protocol.ts";
import { componentKeyIds, tenantKeyringFromMaster, type MasterKeyring } from "../../auth/keyring.ts";
import { jitter, MINUTE, SECOND } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { periodic } from "../../base/periodic.ts";
import { Controller, watch } from "../../kube/controller.ts";
import { clusterRef } from "../../kube/objects.ts";
import type { ElectedContext } from "../../component/context.ts";
import { UnsignedPodAudit } from "./unsigned-pods.ts";
import { Rotator } from "./rotator.ts";
import { ClusterRotationStore, type RotationStoreDeps } from "./rotation-store.ts";
import { areSameKeys, staleComponents, staleTenantHolders } from "./stale-holders.ts";

const ROTATION_INTERVAL_MS = SECOND / 2;
const ROTATION_RETRY_MS = 3 * SECOND;

/** How often a tenant's pods are audited. They are not watched, because that would cost each idle tenant a watch. */
const AUDIT_INTERVAL_MS = 10 * MINUTE;
/** The interval while the tenant has pods that accept unsigned requests, or its migration window is open. */
const SHORT_AUDIT_INTERVAL_MS = MINUTE / 2;

export interface KeyControllerDeps extends RotationStoreDeps {
  /** Queues a tenant in the tenant controller. */
  enqueue: (tenant: string) => void;
}

export class KeyController {
  readonly #context: ElectedContext;
  readonly #store: ClusterRotationStore;
  readonly #audit: UnsignedPodAudit;
  readonly #auditController: Controller;
  readonly #enqueueTenant: KeyControllerDeps["enqueue"];

  constructor(context: ElectedContext, deps: KeyControllerDeps) {
    const { metrics, fission } = context;
    this.#context = context;
    this.#store = new ClusterRotationStore(context, deps);
    this.#audit = new UnsignedPodAudit(this.#store);
    this.#enqueueTenant = deps.enqueue;
    this.#auditController = new Controller(context, {
      name: "unsigned-pod-audit",
      initialRefs: () => this.#store.tenants().map(clusterRef),
      watches: [
        watch(deps.informers.tenants, ({ object, previous, deleted }) => {
          const hasMoved = object.status?.functionNamespace !== previous?.status?.functionNamespace;
          return deleted || hasMoved ? [clusterRef(object.spec.namespace)] : [];
        }),
        watch(fission.windows, (tenant) => [clusterRef(tenant)]),
      ],
      reconcile: async ({ ref: { name } }) => {
        const { unsigned } = await this.#audit.run(name);
        if (!deps.informers.byNamespace.has(name)) return undefined;
        const mayChange = unsigned.length > 0 || fission.migrationWindowOf(name) !== undefined;
        return { requeueAfterMs: jitter(mayChange ? SHORT_AUDIT_INTERVAL_MS : AUDIT_INTERVAL_MS) };
      },
    });
    metrics.gauge(
      "cladding_pods_accepting_unsigned",
      "Function and builder pods that accept requests with no signature.",
      () =>
        (this.#auditController.isRunning ? this.#audit.counts() : []).map(([tenant, count]) => [
          { tenant },
          count,
        ]),
      ["tenant"],
    );
  }

  start(leaderSignal: AbortSignal): void {
    const { keys } = this.#context;
    this.#auditController.start(leaderSignal);
    if (keys) void this.#rotate(keys, leaderSignal);
  }

  /**
   * Returns who holds which keys. It probes the pods now, so a replica that is not the leader can answer too.
   */
  async status(onlyTenant: string | undefined): Promise<KeyStatus> {
    const { keys } = this.#context;
    const store = this.#store;
    const masters = keys ? componentKeyIds(keys) : [];
    const limiter = createLimiter(8);
    const statusOf = async (name: string) => {
      const state = store.epochOf(name) ?? FIRST_EPOCH;
      const { unsigned, keyless } = await this.#audit.run(name);
      keyless.push(...(await this.#audit.keylessDeployments(name)));
      const holdouts = [
        ...(keys && state.step ? await staleComponents(store, componentKeyIds(keys, name), name) : []),
        ...(keys ? await staleTenantHolders(store, name, tenantKeyringFromMaster(keys, name)) : []),
      ];
      return { tenant: { name, ...state, unsigned, keyless }, holdouts };
    };
    const names = store.tenants().filter((name) => onlyTenant === undefined || name === onlyTenant);
    const statuses = await Promise.all(names.map((name) => limiter(() => statusOf(name))));
    return {
      authentication: !keys ? "off" : keys("executor").acceptsUnsigned ? "accepting unsigned" : "on",
      masters,
      holdouts: [
        ...(keys ? await staleComponents(store, masters) : []),
        ...statuses.flatMap(({ holdouts }) => holdouts),
      ],
      tenants: statuses.map(({ tenant }) => tenant),
    };
  }

  #rotate(keys: MasterKeyring, signal: AbortSignal): Promise<void> {
    const { log } = this.#context;
    const rotator = new Rotator(this.#store, keys, log);
    let masters = componentKeyIds(keys);
    let pauseMs = ROTATION_INTERVAL_MS;
    return periodic({ name: "key-rotation", intervalMs: () => pauseMs, log, signal }, async () => {
      const previous = masters;
      masters = componentKeyIds(keys);
      // No watch reports a change of the mounted master key.
      if (!areSameKeys(previous, masters)) this.#enqueueTenant(EVERY_TENANT);
      // The longer pause stays in effect if the rotator throws.
      pauseMs = ROTATION_RETRY_MS;
      if (this.#store.isSynced) await rotator.reconcile();
      pauseMs = ROTATION_INTERVAL_MS;
    });
  }
}

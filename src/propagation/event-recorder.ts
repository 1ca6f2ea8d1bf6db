/** Records Events on Secrets or ConfigMaps. It has its own queue, so that a copy never waits for an Event to be written. */

import type { Event } from "kubernetes-types/core/v1.js";
import { getOrCreate } from "../base/data.ts";
import { onAbort } from "../base/time.ts";
import { ignoreStatus } from "../kube/client.ts";
import { timestamp } from "../kube/conditions.ts";
import { Controller, type ControllerDeps } from "../kube/controller.ts";
import { Events } from "../kube/kinds.ts";
import { keyOf, refOf, type Stored } from "../kube/objects.ts";
import type { LinkStatus } from "./link-messages.ts";
import type { SharedKind } from "./shared-kinds.ts";

export const EVENT_SOURCE = "cladding-propagator";

/** When an object has more pending Events than this, the oldest is dropped. */
const MAX_PENDING_PER_OBJECT = 10;

export class EventRecorder {
  readonly #kind: SharedKind;
  readonly #controller: Controller;
  readonly #pending = new Map<string, Event[]>();

  constructor(deps: ControllerDeps, kind: SharedKind) {
    this.#kind = kind;
    this.#controller = new Controller(deps, {
      name: `${kind.command}-events`,
      workers: 2,
      reconcile: async ({ ref, signal }) => {
        const pending = this.#pending.get(keyOf(ref)) ?? [];
        for (let next = pending[0]; next; next = pending[0]) {
          // A terminating namespace rejects Events, and does not need them.
          await deps.kube.create(Events, next, { signal }).catch(ignoreStatus(403, 404, 422));
          if (pending[0] === next) pending.shift();
        }
        this.#pending.delete(keyOf(ref));
        return undefined;
      },
    });
  }

  start(leaderSignal: AbortSignal): void {
    this.#controller.start(leaderSignal);
    onAbort(leaderSignal, () => this.#pending.clear());
  }

  get isRunning(): boolean {
    return this.#controller.isRunning;
  }

  /** Queues an Event. It does nothing on a replica that is not the leader. */
  record(object: Stored, type: "Normal" | "Warning", { reason, message }: LinkStatus): void {
    if (!this.isRunning) return;
    const ref = refOf(object);
    const pending = getOrCreate(this.#pending, keyOf(ref), () => []);
    pending.push({
      metadata: { generateName: "propagation-", namespace: ref.namespace },
      involvedObject: { apiVersion: "v1", kind: this.#kind.name, ...ref, uid: object.metadata.uid },
      source: { component: EVENT_SOURCE },
      type,
      lastTimestamp: timestamp(new Date()),
      reason,
      message,
    });
    if (pending.length > MAX_PENDING_PER_OBJECT) pending.shift();
    this.#controller.enqueue(ref);
  }
}

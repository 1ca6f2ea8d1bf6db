/** Records each function's cold starts, and its pods' time and requested resources, by the hour. */

import { randomUUID } from "node:crypto";
import type { Pod } from "kubernetes-types/core/v1.js";
import {
  functionsIn,
  isDeploymentBacked,
  isShared,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import { functionRefOf } from "../../api/function-target.ts";
import { Annotation } from "../../api/names.ts";
import { noUsage, storeNameOf } from "../../api/store-protocol.ts";
import type { UsageRecord } from "../../api/store-requests.ts";
import { getOrCreate } from "../../base/data.ts";
import { GIB } from "../../base/streams.ts";
import { DAY, HOUR, onAbort, SECOND } from "../../base/time.ts";
import type { UsageSender } from "../../component/usage-sender.ts";
import type { Cache } from "../../kube/cache.ts";
import { namespaceOf } from "../../kube/objects.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import { requestsOf } from "../cache/transforms.ts";
import { isPackedPod, isWorker, withWorkers } from "../../api/workers.ts";

interface Sources {
  pods: Pick<Cache<Pod>, "all" | "onChange">;
  tenants: Pick<TenantSet, "tenantOf"> & { identities: Pick<TenantSet["identities"], "of"> };
}

interface CountedPod {
  pod: FunctionPod;
  store: string;
  source: string;
  /** If there are several, they share the pod equally. */
  functions: string[];
  /** When the pod was given to its function, if the pod itself shows that. */
  start?: number;
  countedUntil: number;
  started: Set<string>;
  /** By hour and function. */
  records: Map<string, UsageRecord>;
}

const REFRESH_MS = 15 * SECOND;

const hourOf = (time: number) => Math.floor(time / HOUR) * HOUR;

/**
 * Only the leader counts. A new leader counts each pod again from its start, under the same source, so the time with
 * no leader is not lost and nothing is doubled. A pod that does not show its start is counted from when it is seen.
 */
export class PodTime {
  readonly #sources: Sources;
  readonly #sender: Pick<UsageSender, "add">;
  /** By UID. It is absent while this executor is not the leader. */
  #pods?: Map<string, CountedPod>;

  constructor(sources: Sources, sender: Pick<UsageSender, "add">) {
    this.#sources = sources;
    this.#sender = sender;
    sources.pods.onChange(({ object, previous, deleted }) =>
      this.#track(object, deleted, previous !== undefined),
    );
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    const pods = (this.#pods = new Map<string, CountedPod>());
    for (const pod of this.#sources.pods.all()) this.#track(pod, false, false);
    const refresh = () => pods.forEach((counted) => this.#addTime(counted));
    const timer = setInterval(refresh, REFRESH_MS).unref();
    onAbort(leaderSignal, () => {
      clearInterval(timer);
      refresh();
      this.#pods = undefined;
    });
  }

  #track(pod: FunctionPod, deleted: boolean, wasSeen: boolean): void {
    const { uid } = pod.metadata;
    const functions = withWorkers([pod])
      .flatMap(functionsIn)
      .map((target) => functionRefOf(target).name);
    if (!this.#pods || (functions.length === 0 && !this.#pods.has(uid))) return;
    const counted = getOrCreate(this.#pods, uid, () => this.#newEntry(pod, functions));
    this.#addTime(counted);
    if (deleted) return void this.#pods.delete(uid);
    // A status change that arrives while the claim is being written shows the pod as warm again.
    if (stateOf(pod) !== "warm") counted.functions = functions;
    // A worker counts its own cold start, and its pod counts the time.
    for (const name of stateOf(pod) === "serving" && !isPackedPod(pod) ? functions : []) {
      if (counted.started.has(name)) continue;
      counted.started.add(name);
      const time = counted.start ?? (wasSeen ? Date.now() : 0);
      if (time > Date.now() - DAY) this.#change(counted, name, hourOf(time)).coldStarts++;
    }
  }

  #newEntry(pod: FunctionPod, functions: string[]): CountedPod {
    const { tenants } = this.#sources;
    const { uid, creationTimestamp = "", annotations = {} } = pod.metadata;
    const [now, created] = [Date.now(), Date.parse(creationTimestamp)];
    const claimed = isDeploymentBacked(pod) ? created : Date.parse(annotations[Annotation.claimedAt] ?? "");
    // A restored pod has the annotation of the original, and a tenant can edit it.
    const start =
      isShared(pod) || !(claimed + created) ? undefined : Math.min(Math.max(claimed, created), now);
    const namespace = tenants.tenantOf(namespaceOf(pod));
    return {
      pod,
      store: storeNameOf(namespace, tenants.identities.of(namespace)),
      source: start ? uid : randomUUID(),
      functions,
      start,
      countedUntil: start ? Math.max(start, hourOf(now - DAY)) : now,
      started: new Set(),
      records: new Map(),
    };
  }

  #addTime(counted: CountedPod): void {
    const { cpu, memory } = requestsOf(counted.pod);
    for (const now = Date.now(); counted.countedUntil < now;) {
      const hour = hourOf(counted.countedUntil);
      const until = Math.min(hour + HOUR, now);
      const seconds = (until - counted.countedUntil) / SECOND / counted.functions.length;
      for (const name of isWorker(counted.pod) ? [] : counted.functions) {
        const record = this.#change(counted, name, hour);
        record.podSeconds += seconds;
        record.cpuSeconds += seconds * cpu;
        record.memoryGibSeconds += (seconds * memory) / GIB;
      }
      counted.countedUntil = until;
    }
    // The record of the first hour stays until it has the cold start.
    for (const [key, { hour }] of counted.records)
      if (hour < hourOf(counted.countedUntil) && (counted.started.size > 0 || isPackedPod(counted.pod)))
        counted.records.delete(key);
  }

  /** Returns a record, which is sent with whatever the caller then adds to it. */
  #change({ records, source, store }: CountedPod, name: string, hour: number): UsageRecord {
    const record = getOrCreate(records, `${hour} ${name}`, () => ({
      hour,
      function: name,
      source,
      ...noUsage(),
    }));
    this.#sender.add(store, record);
    return record;
  }
}

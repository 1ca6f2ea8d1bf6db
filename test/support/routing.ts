/**
 * Runs the route sync against objects in memory, for tests that need more objects than an API server can
 * create in time.
 */

import { EventEmitter, on } from "node:events";
import { FissionTenants, Functions, HttpTriggers } from "../../src/api/kinds.ts";
import { silentLogger } from "../../src/base/log.ts";
import { Metrics } from "../../src/base/metrics.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import type { Scope } from "../../src/kube/client.ts";
import { ConfigMaps } from "../../src/kube/kinds.ts";
import type { Kind, KubeObject, Ref, Stored } from "../../src/kube/objects.ts";
import { syncRoutes } from "../../src/router/controller/controllers.ts";
import { transformFunction } from "../../src/router/transforms.ts";
import type { Context } from "../../src/component/context.ts";
import { TargetResolver } from "../../src/component/target-resolver.ts";
import { TenantSet } from "../../src/tenancy/tenant-set.ts";
import { refTo, triggerWith, type Spec } from "./routes.ts";

type Draft = KubeObject & Record<string, unknown>;

/**
 * The part of `KubeClient` that the route sync uses. It ignores status writes, and never reports a version
 * conflict.
 */
export class MemoryKube {
  readonly #objects = new Map<string, Stored>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  #version = 0;

  onAccessDenied = () => undefined;
  patch = () => Promise.resolve(undefined);
  create = (kind: Kind, object: Draft) => new Promise(setImmediate).then(() => this.put(kind, object));
  update = this.create;

  put(kind: Kind, object: Draft): Stored {
    const resourceVersion = String(++this.#version);
    const { namespace = "", name = `generated-${resourceVersion}` } = object.metadata ?? {};
    const key = `${kind.kind} ${namespace} ${name}`;
    const { uid = resourceVersion, creationTimestamp = new Date().toISOString() } =
      this.#objects.get(key)?.metadata ?? {};
    const stored = {
      ...object,
      metadata: { ...object.metadata, name, uid, resourceVersion, creationTimestamp },
    };
    this.#objects.set(key, stored);
    this.#events.emit(kind.kind, { type: "MODIFIED", object: stored });
    return stored;
  }

  delete(kind: Kind, { namespace, name }: Ref): void {
    const key = `${kind.kind} ${namespace} ${name}`;
    const object = this.#objects.get(key);
    if (!object || !this.#objects.delete(key)) return;
    const metadata = { ...object.metadata, resourceVersion: String(++this.#version) };
    this.#events.emit(kind.kind, { type: "DELETED", object: { ...object, metadata } });
  }

  all(kind: Kind, scope: Scope = {}): Stored[] {
    const found = [];
    for (const [key, object] of this.#objects)
      if (key.startsWith(`${kind.kind} `) && isIn(scope, object)) found.push(object);
    return found;
  }

  async list(kind: Kind, scope: Scope, { transform }: { transform: (item: Stored) => Stored }) {
    const [resourceVersion, items] = [String(this.#version), [] as Stored[]];
    const all = this.all(kind, scope);
    for (let i = 0; i < all.length; i += 500) {
      await new Promise(setImmediate);
      items.push(...(JSON.parse(JSON.stringify(all.slice(i, i + 500))) as Stored[]).map(transform));
    }
    return { items, resourceVersion };
  }

  async *watch(kind: Kind, scope: Scope, { signal }: { signal: AbortSignal }) {
    for await (const [event] of on(this.#events, kind.kind, { signal }) as AsyncIterable<
      [{ object: Stored }]
    >) {
      await new Promise(setImmediate);
      if (isIn(scope, event.object)) yield structuredClone(event);
    }
  }

  tenant(name: string, spec: object = {}): void {
    this.put(FissionTenants, {
      metadata: { name },
      spec: { namespace: name, ...spec },
      status: { functionNamespace: name },
    });
  }

  function(namespace: string): void {
    this.put(Functions, { metadata: { namespace, name: "f" }, spec: { environment: {}, package: {} } });
  }

  route(trigger: string, spec: Spec): void {
    this.put(HttpTriggers, { ...triggerWith(trigger, spec), metadata: refTo(trigger) });
  }

  /** Returns the keys of a tenant's route record in the ledger. */
  recordOf(tenant: string): string[] {
    return this.all(ConfigMaps, { labelSelector: `cladding.dev/tenant=${tenant}` }).flatMap((entry) =>
      Object.keys(JSON.parse((entry as unknown as { data: { record: string } }).data.record) as object),
    );
  }
}

function isIn({ namespace, labelSelector }: Scope, { metadata }: Stored): boolean {
  const [label = "", value] = labelSelector?.split("=") ?? [];
  return (!namespace || metadata.namespace === namespace) && metadata.labels?.[label] === value;
}

/** Starts the route sync of one router, as the leader. */
export async function startRouting(
  kube: MemoryKube,
  { routeHoldMs = 600_000, maxRoutesPerTenant = 20_000 } = {},
) {
  const stop = linkedAbortController();
  const base = {
    kube,
    log: silentLogger,
    metrics: new Metrics(),
    signal: stop.signal,
    controlPlane: "cladding",
  } as unknown as Context;
  const tenants = new TenantSet({ ...base, source: { mode: "dynamic" }, defaults: {}, authEnabled: false });
  await tenants.start();
  const exposure = { gatewayApi: false, allowedAnnotations: [], tlsSecrets: {}, requireOwnership: true };
  const settings = { loginPath: undefined, exposure, routeHoldMs, maxRoutesPerTenant };
  const routing = await syncRoutes(
    { ...base, tenants },
    new TargetResolver({ ...base, tenants }, transformFunction),
    settings,
  );
  routing.onStartedLeading(stop.signal);
  return { table: routing.table, stop: () => stop.abort() };
}

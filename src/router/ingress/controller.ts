/**
 * Keeps an Ingress or an HTTPRoute in the control-plane namespace for each admitted route that asks for one, and writes
 * the trigger's `Exposed` condition. Only the leading router runs it.
 */

import type { HttpTrigger } from "../../api/kinds.ts";
import { containsFields } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { MINUTE, onAbort } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { applyChild, deleteChildren } from "../../kube/children.ts";
import { hasStatus } from "../../kube/client.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  stalled,
  type ConditionState,
} from "../../kube/conditions.ts";
import { Controller, watch, type ReconcileRequest } from "../../kube/controller.ts";
import { Informer } from "../../kube/informer.ts";
import { refOf, type Kind, type KubeObject, type Ref, type Stored } from "../../kube/objects.ts";
import type { RouteSync } from "../controller/route-sync.ts";
import { adoptionPatch, isCreatedByFission } from "../fission/ingress-adoption.ts";
import { isServed } from "../routing/route.ts";
import {
  desiredIngressOrRoute,
  EXPOSED_SELECTOR,
  exposedName,
  exposureOf,
  isManagedByCladding,
  triggerOf,
  type Exposure,
} from "./desired.ts";
import { HttpRoutes, Ingresses, type HttpRoute } from "./kinds.ts";
import { exposureViolation, type ExposurePolicy } from "./policy.ts";

export interface ExposureSettings extends ExposurePolicy {
  gatewayApi: boolean;
}

type Provider = Exposure["provider"];

const EXPOSED = "Exposed";
const REFUSED = "Refused";

/** The write failed with a server error, as when an ingress controller's webhook is down. The existing object stays. */
const NOT_WRITTEN = "NotWritten";

/** The reasons that are checked again every minute, because their cause can end without a watch event. */
const POLLED_REASONS = ["HostNotAllowed", "AnnotationNotAllowed", REFUSED, NOT_WRITTEN];

export class IngressController {
  readonly #context: Context;
  readonly #routes: RouteSync;
  readonly #settings: ExposureSettings;
  readonly #informers: Record<Provider, Informer<KubeObject>>;
  readonly #controller: Controller<HttpTrigger>;
  /** The tenants whose offboarding this router has seen. Any other unknown tenant may still be restored. */
  readonly #offboarded = new Set<string>();

  constructor(context: Context, routes: RouteSync, settings: ExposureSettings) {
    const { kube, log, signal, tenants } = context;
    const { triggers, functions, tasks } = routes;
    const options = { kube, log, signal, scope: { labelSelector: EXPOSED_SELECTOR } };
    this.#context = context;
    this.#routes = routes;
    this.#settings = settings;
    this.#informers = {
      ingress: new Informer<KubeObject>({ ...options, kind: Ingresses }),
      gateway: new Informer<KubeObject>({ ...options, kind: HttpRoutes }),
    };
    const informers = Object.values(this.#informers);
    const ownersOf = (object: KubeObject) => [triggerOf(object) ?? []].flat();
    this.#controller = new Controller(context, {
      name: "ingress",
      for: triggers,
      // The status controller queues a trigger, after the route table has its change.
      predicate: () => false,
      hasSynced: () => true,
      watches: informers.map((informer) => watch(informer, ({ object }) => ownersOf(object))),
      reconcile: (request) => this.#reconcile(request),
    });

    // A whole tenant is queued through the task queue, so that a large tenant does not block the event loop.
    const enqueueTriggers = (tenant: string) =>
      tasks.forEach(tenant, "expose", () => triggers.inNamespace(tenant).map(refOf), this.enqueue);
    for (const informer of informers) informer.onSyncChange(() => tenants.names().forEach(enqueueTriggers));

    // No other event reports an object whose trigger was deleted while the tenant's caches were not synced.
    const indexes = informers.map((each) =>
      each.index((object) => ownersOf(object).map((ref) => ref.namespace)),
    );
    const objectsOf = (tenant: string) => indexes.flatMap((index) => index(tenant));
    const enqueueOwner = (object: KubeObject) => ownersOf(object).forEach(this.enqueue);
    const enqueueOwners = (tenant: string) =>
      tasks.forEach(tenant, "exposed", () => objectsOf(tenant), enqueueOwner);
    for (const cache of [triggers, functions]) cache.onSyncChange(enqueueOwners);
    tenants.onChange((tenant) => {
      if (tenants.serves(tenant)) this.#offboarded.delete(tenant);
      else if (tenants.get(tenant) && objectsOf(tenant).length > 0) this.#offboarded.add(tenant);
      enqueueOwners(tenant);
    });
  }

  start(leaderSignal: AbortSignal): void {
    const { controlPlane } = this.#context;
    const { ingress, gateway } = this.#informers;
    this.#controller.start(leaderSignal);
    for (const informer of this.#settings.gatewayApi ? [ingress, gateway] : [ingress]) {
      informer.open(controlPlane);
      onAbort(leaderSignal, () => informer.close(controlPlane));
    }
  }

  readonly enqueue = (trigger: Ref): void => this.#controller.enqueue(trigger);

  async #reconcile({ ref, object: trigger, signal }: ReconcileRequest<HttpTrigger>) {
    const { tasks, triggers, functions } = this.#routes;
    const tenant = ref.namespace;
    if (tasks.postponeIfBusy(tenant, `expose ${ref.name}`, () => this.enqueue(ref))) return undefined;
    const isSynced = triggers.isSynced(tenant) && functions.isSynced(tenant);
    if (!isSynced || !this.#context.tenants.hasRoleBindings(tenant)) {
      if (this.#offboarded.has(tenant)) await this.#deleteObjects(ref, {}, signal);
      return undefined;
    }

    const exposure = trigger && exposureOf(trigger);
    const violation = exposure && this.#violationOf(ref, exposure);
    const allowed = violation ? undefined : exposure;
    const condition = trigger && allowed ? await this.#apply(trigger, allowed, signal) : violation;
    // If an update is rejected, the old object is deleted, because its spec is no longer checked against the policy.
    const keep = condition?.reason === REFUSED ? undefined : allowed?.provider;
    await this.#deleteObjects(ref, { keep, requested: exposure?.provider }, signal);

    const needsWrite = exposure ? condition : findCondition(trigger, EXPOSED);
    return {
      conditions: needsWrite && { [EXPOSED]: condition },
      requeueAfterMs: condition && POLLED_REASONS.includes(condition.reason) ? MINUTE : undefined,
    };
  }

  #violationOf(ref: Ref, exposure: Exposure): ConditionState | undefined {
    const { table } = this.#routes;
    const route = table.get(ref);
    if (!isServed(route) || table.conflictOf(route))
      return stalled(
        "RouteNotAdmitted",
        "The route is not served, so it is not exposed. See the condition RouteAdmitted.",
      );
    if (exposure.provider === "gateway" && !this.#settings.gatewayApi)
      return stalled(
        "GatewayAPIDisabled",
        "Use the provider ingress, or ask an administrator to set the chart's gatewayAPI.enabled.",
      );
    const grantedHosts = this.#context.tenants.get(ref.namespace)?.allow.exposedHosts;
    return exposureViolation(exposure, route, table, { ...this.#settings, grantedHosts });
  }

  /** Applies the trigger's object and returns its condition, or `undefined` until the existing objects are listed. */
  async #apply(
    trigger: Stored<HttpTrigger>,
    exposure: Exposure,
    signal: AbortSignal,
  ): Promise<ConditionState | undefined> {
    const { kube, controlPlane } = this.#context;
    const informer = this.#informers[exposure.provider];
    const [kind, listError] = [informer.kind, informer.errorIn(controlPlane)];
    if (exposure.provider === "gateway" && hasStatus(listError, 404))
      return stalled(
        "GatewayAPIMissing",
        "The cluster has no HTTPRoute kind. An administrator must install the Gateway API's CRDs.",
      );
    if (!informer.isSynced(controlPlane))
      return listError
        ? progressing("NotListed", `The router cannot list ${kind.plural}: ${messageOf(listError)}`)
        : undefined;

    const [current] = this.#objectsFor(refOf(trigger), informer);
    const desired = desiredIngressOrRoute(trigger, exposure, controlPlane);
    if (current) desired.metadata = { ...desired.metadata, name: current.metadata.name };
    const adopt = () =>
      kube.patch<KubeObject>(kind, refOf(desired), adoptionPatch(current ?? {}, desired), { signal });
    const write = current && isCreatedByFission(current) ? adopt : undefined;
    try {
      // The object is in Cladding's own namespace, where no tenant can take its name.
      const child = { desired, current, isUpToDate, write, beforeCreate: undefined };
      const result = await applyChild<KubeObject>({ kube, signal }, child);
      if (result.outcome === "rejected") return writeFailure(trigger, kind, REFUSED, result.error);
    } catch (error) {
      if (!hasStatus(error, 413, 500)) throw error;
      return writeFailure(trigger, kind, hasStatus(error, 413) ? REFUSED : NOT_WRITTEN, error);
    }
    const { namespace, name } = refOf(desired);
    // An Ingress has no `status.parents`, so only an HTTPRoute can be rejected here.
    const rejection = gatewayRejection(informer.get({ namespace, name }) as HttpRoute | undefined);
    return rejection ?? ready(EXPOSED, `${kind.kind} ${namespace}/${name} leads to the router.`);
  }

  /** Returns the trigger's objects, with Fission's first. After a rollback, Fission's and Cladding's can both exist. */
  #objectsFor(trigger: Ref, informer: Informer<KubeObject>): Stored[] {
    return [trigger.name, exposedName(trigger)]
      .flatMap((name) => informer.get({ namespace: this.#context.controlPlane, name }) ?? [])
      .filter((object) => containsFields(triggerOf(object), trigger));
  }

  /**
   * Deletes the trigger's objects, except for the first one of the provider `keep`. An object from Fission that the
   * router has never written stays while the trigger requests its provider, because it served before the policy applied.
   */
  async #deleteObjects(
    trigger: Ref,
    { keep, requested }: { keep?: Provider; requested?: Provider },
    signal: AbortSignal,
  ) {
    for (const [provider, informer] of Object.entries(this.#informers)) {
      const unwanted = this.#objectsFor(trigger, informer)
        .slice(provider === keep ? 1 : 0)
        .filter((object) => isManagedByCladding(object) || provider !== requested);
      await deleteChildren({ kube: this.#context.kube, signal }, informer.kind, unwanted);
    }
  }
}

/**
 * Returns the condition for a write that has failed. It keeps the first message for each reason. A webhook's
 * message can differ each time, as by a port number, and every status write would then cause another attempt.
 */
function writeFailure(trigger: HttpTrigger, { kind }: Kind, reason: string, error: unknown): ConditionState {
  const existing = currentCondition(trigger, EXPOSED);
  if (existing?.reason === reason) return existing;
  const message = `The API server did not accept the ${kind}: ${messageOf(error)}`;
  return reason === REFUSED ? stalled(reason, message) : progressing(reason, message);
}

/** The items of a list have no `apiVersion` and `kind`, so those are not compared. */
function isUpToDate(current: KubeObject, { apiVersion: _, kind: _kind, ...fields }: KubeObject): boolean {
  return containsFields(current, fields);
}

/** Returns a condition if a Gateway has rejected the current generation of the HTTPRoute. */
function gatewayRejection(route: HttpRoute | undefined): ConditionState | undefined {
  for (const { parentRef, conditions } of route?.status?.parents ?? []) {
    const accepted = conditions?.find(({ type }) => type === "Accepted");
    if (accepted?.status === "False" && accepted.observedGeneration === route?.metadata?.generation)
      return stalled(
        "NotAccepted",
        `Gateway ${parentRef.name} does not accept the HTTPRoute (${accepted.reason}): ${accepted.message}`,
      );
  }
  return undefined;
}

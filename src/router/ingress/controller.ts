import { HttpTriggers, type HttpTrigger } from "../../api/kinds.ts";
import { containsFields } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { MINUTE, onAbort } from "../../base/time.ts";
import { hasStatus, isMalformedApply } from "../../kube/client.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  stalled,
  writeStatus,
  type ConditionState,
} from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import type { Manifest } from "../../kube/kinds.ts";
import { refOf, type KubeObject, type Ref, type Stored } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { Backlog } from "../controller/task-queue.ts";
import type { RouteTable } from "../routing/route-table.ts";
import { isServed } from "../routing/route.ts";
import {
  desiredObject,
  EXPOSED_SELECTOR,
  exposedName,
  exposureOf,
  isInherited,
  isOurs,
  takingOver,
  triggerOf,
  type Exposure,
} from "./desired.ts";
import { HttpRoutes, Ingresses, type HttpRoute } from "./kinds.ts";
import { objectionTo, type ExposurePolicy } from "./policy.ts";

export interface ExposureSettings extends ExposurePolicy {
  gatewayApi: boolean;
}

export interface Routes {
  table: RouteTable;
  triggers: Informer<HttpTrigger>;
  /** What the table has yet to be told. */
  backlog: Backlog;
  /** Whether a trigger or a route that we do not have in this tenant does not exist. */
  isComplete: (tenant: string) => boolean;
}

const CONDITION = "Exposed";
const REFUSED = "Refused";

/** As when an ingress controller's webhook is down. What is there stays. */
const NOT_WRITTEN = "NotWritten";

/** The causes of these can end without any change that we watch. */
const ASKED_AGAIN = ["HostNotAllowed", "AnnotationNotAllowed", REFUSED, NOT_WRITTEN];

/** Keeps an Ingress or an HTTPRoute in our namespace for each admitted route that asks for one. Only the leader runs it. */
export class Exposer {
  readonly #context: Context;
  readonly #routes: Routes;
  readonly #settings: ExposureSettings;
  readonly #ingresses: Informer<KubeObject>;
  readonly #httpRoutes: Informer<HttpRoute>;
  readonly #queue: WorkQueue;
  readonly #objectsOf: (tenant: string) => KubeObject[];
  /** Tenants that we have seen leave. Any other that we do not know may be waiting to be restored. */
  readonly #departed = new Set<string>();

  constructor(context: Context, routes: Routes, settings: ExposureSettings) {
    const { kube, log, signal, tenants } = context;
    const watch = { kube, log, signal, scope: { labelSelector: EXPOSED_SELECTOR } };
    this.#context = context;
    this.#routes = routes;
    this.#settings = settings;
    this.#ingresses = new Informer<KubeObject>({ ...watch, kind: Ingresses });
    this.#httpRoutes = new Informer({ ...watch, kind: HttpRoutes });
    this.#queue = new WorkQueue({ reconcile: this.#reconcile, log });
    const tenantOf = (object: KubeObject) => [triggerOf(object)?.namespace ?? ""];
    const [ingresses, httpRoutes] = [this.#ingresses.index(tenantOf), this.#httpRoutes.index(tenantOf)];
    this.#objectsOf = (tenant) => [...ingresses(tenant), ...httpRoutes(tenant)];

    for (const informer of [this.#ingresses, this.#httpRoutes]) {
      informer.onChange(({ object }) => this.#considerOwner(object));
      informer.onSyncChange(() => {
        for (const tenant of tenants.names())
          routes.backlog.forEach(
            tenant,
            "expose",
            () => routes.triggers.inNamespace(tenant),
            (trigger) => this.consider(refOf(trigger)),
          );
      });
    }
    routes.triggers.onSyncChange((tenant) => this.reconsider(tenant));
    tenants.onChange((tenant) => {
      if (tenants.serves(tenant)) this.#departed.delete(tenant);
      else if (tenants.get(tenant) && this.#objectsOf(tenant).length > 0) this.#departed.add(tenant);
      this.reconsider(tenant);
    });
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    const { controlPlane } = this.#context;
    this.#queue.run(leaderSignal, []);
    for (const informer of [this.#ingresses, ...(this.#settings.gatewayApi ? [this.#httpRoutes] : [])]) {
      informer.open(controlPlane);
      onAbort(leaderSignal, () => informer.close(controlPlane));
    }
  }

  /** Call it when a trigger or its standing may have changed. */
  consider(trigger: Ref): void {
    this.#queue.add(trigger);
  }

  /** Call it when we may have come to know all of a tenant: objects whose trigger has gone hear of it no other way. */
  reconsider(tenant: string): void {
    this.#routes.backlog.forEach(
      tenant,
      "exposed",
      () => this.#objectsOf(tenant),
      (object) => this.#considerOwner(object),
    );
  }

  #considerOwner(object: KubeObject): void {
    const trigger = triggerOf(object);
    if (trigger) this.consider(trigger);
  }

  readonly #reconcile: Reconciler = async (ref, signal) => {
    const { kube } = this.#context;
    if (this.#routes.backlog.postpone(ref.namespace, `expose ${ref.name}`, () => this.consider(ref)))
      return undefined;
    if (!this.#routes.isComplete(ref.namespace)) {
      if (this.#departed.has(ref.namespace)) await this.#remove(ref, {}, signal);
      return undefined;
    }

    const trigger = this.#routes.triggers.get(ref);
    const exposure = trigger && exposureOf(trigger);
    const objection = exposure && this.#objectionTo(ref, exposure);
    const wanted = objection ? undefined : exposure;
    const verdict = trigger && wanted ? await this.#ensure(trigger, wanted, signal) : objection;
    // What an earlier spec asked for is no longer checked against the policy, so it cannot stay.
    const except = verdict?.reason === REFUSED ? undefined : wanted?.provider;
    await this.#remove(ref, { except, asked: exposure?.provider }, signal);

    if (trigger && (exposure ? verdict : findCondition(trigger, CONDITION)))
      await writeStatus({ kube, kind: HttpTriggers, signal }, trigger, { [CONDITION]: verdict });
    return verdict && ASKED_AGAIN.includes(verdict.reason) ? { requeueAfterMs: MINUTE } : undefined;
  };

  #objectionTo(ref: Ref, exposure: Exposure): ConditionState | undefined {
    const { table } = this.#routes;
    const route = table.get(ref);
    if (!isServed(route) || table.lossOf(route))
      return stalled(
        "RouteNotAdmitted",
        "Only a route that is served is exposed. See the condition RouteAdmitted.",
      );
    if (exposure.provider === "gateway" && !this.#settings.gatewayApi)
      return stalled(
        "GatewayAPIDisabled",
        "An administrator must set the chart's gatewayAPI.enabled, or use the provider ingress.",
      );
    const grantedHosts = this.#context.tenants.get(ref.namespace)?.allow.exposedHosts;
    return objectionTo(exposure, route, table, { ...this.#settings, grantedHosts });
  }

  /** Gives `undefined` while there is nothing to say yet. */
  async #ensure(
    trigger: Stored<HttpTrigger>,
    exposure: Exposure,
    signal: AbortSignal,
  ): Promise<ConditionState | undefined> {
    const { kube, controlPlane } = this.#context;
    const isGateway = exposure.provider === "gateway";
    const [informer, kind] = isGateway ? [this.#httpRoutes, HttpRoutes] : [this.#ingresses, Ingresses];
    const error = informer.errorIn(controlPlane);
    if (isGateway && hasStatus(error, 404))
      return stalled(
        "GatewayAPIMissing",
        "The cluster has no HTTPRoute kind. An administrator must install the Gateway API's CRDs.",
      );
    if (!informer.isSynced(controlPlane))
      return error
        ? progressing("NotListed", `The router cannot list ${kind.plural}: ${messageOf(error)}`)
        : undefined;

    const [existing] = this.#madeFor(refOf(trigger), informer);
    const desired = desiredObject(trigger, exposure, controlPlane);
    if (existing) desired.metadata = { ...desired.metadata, name: existing.metadata.name };
    try {
      if (!existing || !isInStep(existing, desired))
        await (existing && isInherited(existing)
          ? kube.patch<KubeObject>(kind, refOf(existing), takingOver(existing, desired), { signal })
          : kube.apply(desired, { signal }));
    } catch (cause) {
      const message = `The API server did not take the ${kind.kind}: ${messageOf(cause)}`;
      if (hasStatus(cause, 400, 403, 413, 422) || isMalformedApply(cause))
        return asFirstSaid(trigger, stalled(REFUSED, message));
      if (hasStatus(cause, 500)) return asFirstSaid(trigger, progressing(NOT_WRITTEN, message));
      throw cause;
    }
    const { namespace, name } = refOf(desired);
    return (
      (isGateway ? rejectionOf(this.#httpRoutes.get({ namespace, name })) : undefined) ??
      ready(CONDITION, `${kind.kind} ${namespace}/${name} leads to the router.`)
    );
  }

  /** Fission's comes first. After a rollback there can be both. */
  #madeFor(trigger: Ref, informer: Pick<Informer<KubeObject>, "get">): Stored[] {
    const { controlPlane: namespace } = this.#context;
    return [trigger.name, exposedName(trigger)]
      .flatMap((name) => informer.get({ namespace, name }) ?? [])
      .filter((object) => containsFields(triggerOf(object), trigger));
  }

  /** One that Fission made and that we have yet to write was serving before our policy, and stays while it is `asked` for. */
  async #remove(
    trigger: Ref,
    { except, asked }: { except?: Exposure["provider"]; asked?: Exposure["provider"] },
    signal: AbortSignal,
  ): Promise<void> {
    const sources = [
      ["ingress", Ingresses, this.#ingresses],
      ["gateway", HttpRoutes, this.#httpRoutes],
    ] as const;
    for (const [provider, kind, informer] of sources) {
      for (const object of this.#madeFor(trigger, informer).slice(provider === except ? 1 : 0)) {
        const { uid, deletionTimestamp } = object.metadata;
        if (!deletionTimestamp && (isOurs(object) || provider !== asked))
          await this.#context.kube.delete(kind, refOf(object), { uid, signal });
      }
    }
  }
}

/** A webhook's message can differ each time, by a port or a file's name, and each write of it prompts another try. */
function asFirstSaid(trigger: HttpTrigger, verdict: ConditionState): ConditionState {
  const said = currentCondition(trigger, CONDITION);
  return said?.reason === verdict.reason ? said : verdict;
}

/** Items of a list come without their kind. */
function isInStep(existing: KubeObject, { apiVersion: _, kind: _kind, ...fields }: Manifest): boolean {
  return containsFields(existing, fields);
}

/** What a Gateway has said against the route as it is now. */
function rejectionOf(route: Stored<HttpRoute> | undefined): ConditionState | undefined {
  for (const { parentRef, conditions } of route?.status?.parents ?? []) {
    const accepted = conditions?.find(({ type }) => type === "Accepted");
    if (accepted?.status === "False" && accepted.observedGeneration === route?.metadata.generation)
      return stalled(
        "NotAccepted",
        `Gateway ${parentRef.name} does not take the HTTPRoute (${accepted.reason}): ${accepted.message}`,
      );
  }
  return undefined;
}

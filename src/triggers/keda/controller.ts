/**
 * The controller for MessageQueueTriggers with `mqtkind: keda`. It gives each trigger a connector: a
 * Deployment that reads the queue and calls the function, and a ScaledObject with which KEDA scales that
 * Deployment.
 */

import { referencedName } from "../../api/function-target.ts";
import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import { CONNECTOR_TOKENS, isDnsLabel, Label, RESERVED_SECRETS } from "../../api/names.ts";
import { needsRestriction } from "../../api/pods/status.ts";
import { withCladdingAnnotations } from "../../api/transforms.ts";
import { INVALID_NAME } from "../../api/conditions.ts";
import { containsFields, getOrCreate, sha256 } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { MINUTE, SECOND, whenAborted } from "../../base/time.ts";
import { hasStatus, ignoreStatus, isRejectedByApiServer, type Scope } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { Deployments, Secrets } from "../../kube/kinds.ts";
import { clusterResolver } from "../../kube/address-resolver.ts";
import {
  isDeleting,
  namespaceOf,
  refOf,
  type Kind,
  type KubeObject,
  type Ref,
  type Stored,
} from "../../kube/objects.ts";
import type { WriteContext } from "../../kube/children.ts";
import {
  Controller,
  watch,
  watchSync,
  type ReconcileRequest,
  type ReconcileResult,
} from "../../kube/controller.ts";
import type { Context } from "../../component/context.ts";
import type { TriggerRun } from "../source.ts";
import { fetchChildren, matchesDesired, syncChild, type ConnectorChildren } from "./children.ts";
import {
  desiredAuthentication,
  desiredConnector,
  desiredScaledObject,
  shortAutoscalerName,
  type Connector,
} from "./desired.ts";
import * as conditions from "./status.ts";
import { KEDA_API, ScaledObjects, TriggerAuthentications } from "./kinds.ts";
import {
  deleteToken,
  ensureToken,
  grantsDuringRollout,
  hasRolledOut,
  type ConnectorGrant,
} from "./tokens.ts";

type Trigger = Stored<QueueTrigger>;

export interface KedaSettings {
  /** The connector image for each `messageQueueType`. It is empty when KEDA triggers are turned off. */
  images: Record<string, unknown>;
  pullPolicy: string;
}

/**
 * How often the trigger's Secret is read again. This component has no permission to watch a tenant's Secrets.
 */
const RECHECK_MS = { working: MINUTE, stalled: 10 * SECOND };

/** Connectors keep running when this process stops, so the end of a trigger's run does not delete anything. */
export class KedaController {
  readonly #context: Context;
  readonly #triggers: Informer<QueueTrigger>;
  readonly #settings: KedaSettings;
  readonly #router: Connector["router"];
  /** The active runs, by namespace and name. */
  readonly #runs = new Map<string, Map<string, TriggerRun<QueueTrigger>>>();
  /** These are not informers of the tenant set, so that a missing KEDA shows on the trigger and not on the tenant. */
  readonly #childInformers: Informer<KubeObject>[];
  readonly #controller: Controller<QueueTrigger>;

  constructor(
    context: Context,
    triggers: Informer<QueueTrigger>,
    settings: KedaSettings,
    routerPort: number,
  ) {
    this.#context = context;
    this.#triggers = triggers;
    this.#settings = settings;
    const { kube, log, signal } = context;
    const service = { namespace: context.controlPlane, name: "router-internal" };
    this.#router = {
      named: clusterResolver.service(service, routerPort),
      dialled: context.addresses.service(service, routerPort),
    };
    const informerFor = (kind: Kind, scope: Scope) => {
      const metadataOnly = { scope: { ...scope, metadataOnly: true }, transform: withCladdingAnnotations };
      return new Informer({ kube, log, signal, kind, ...metadataOnly });
    };
    this.#childInformers = [
      ...[Deployments, ScaledObjects, TriggerAuthentications].map((kind) =>
        informerFor(kind, { labelSelector: Label.connector }),
      ),
      informerFor(Secrets, { fieldSelector: `metadata.name=${CONNECTOR_TOKENS}` }),
    ];

    const triggersIn = (namespace: string) =>
      triggers.inNamespace(namespace).filter(mayHaveConnector).map(refOf);
    const ownersOf = (child: Stored): Ref[] => {
      const [namespace, name] = [namespaceOf(child), child.metadata.labels?.[Label.connector]];
      // The Secret with the tokens has no such label, because all of the tenant's connectors share it.
      if (!name) return triggersIn(namespace);
      return this.#runs.get(namespace)?.has(name) ? [{ namespace, name }] : [];
    };
    this.#controller = new Controller(context, {
      name: "keda-connector",
      for: triggers,
      predicate: ({ object }) => mayHaveConnector(object),
      namespaceWatches: [context.tenants],
      watches: this.#childInformers.flatMap((informer) => [
        watch(informer, ({ object }) => ownersOf(object)),
        watchSync(informer, triggersIn),
      ]),
      reconcile: (request) => this.#reconcile(request),
    });
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#controller.start(leaderSignal);
  }

  async run(run: TriggerRun<QueueTrigger>): Promise<void> {
    const ref = refOf(run.trigger);
    const runs = getOrCreate(this.#runs, ref.namespace, () => new Map<string, TriggerRun<QueueTrigger>>());
    runs.set(ref.name, run);
    for (const informer of this.#childInformers) informer.open(ref.namespace);
    this.#controller.enqueue(ref);

    await whenAborted(run.signal);
    runs.delete(ref.name);
    if (runs.size > 0) return;
    this.#runs.delete(ref.namespace);
    for (const informer of this.#childInformers) informer.close(ref.namespace);
  }

  /** The supervisor writes the trigger's conditions, so this reports to the run and returns none. */
  async #reconcile(request: ReconcileRequest<QueueTrigger>): Promise<ReconcileResult<QueueTrigger>> {
    const { ref, object: trigger, signal } = request;
    const { kube, tenants } = this.#context;
    const writes = { kube, signal };
    if (!tenants.hasRoleBindings(ref.namespace)) return undefined;
    // The garbage collector deletes the objects that the trigger owned.
    if (!trigger) return void (await deleteToken(writes, ref));
    if (trigger.spec.mqtkind !== "keda" || tenants.phaseOf(ref.namespace) !== "active")
      return void (mayHaveConnector(trigger) && (await this.#deleteConnector(writes, trigger)));

    const run = this.#runs.get(ref.namespace)?.get(ref.name);
    if (!run || run.signal.aborted || isDeleting(trigger)) return undefined;
    const condition = await this.#applyConnector(writes, trigger).catch((error: unknown) => {
      if (isRejectedByApiServer(error))
        return stalled("ConnectorRefused", `Kubernetes rejects an object of the connector: ${error.message}`);
      if (!signal.aborted && !hasStatus(error, 409))
        run.report(stalled("ConnectorNotMade", messageOf(error)));
      throw error;
    });
    run.report(condition);
    return { requeueAfterMs: condition.status === "False" ? RECHECK_MS.stalled : RECHECK_MS.working };
  }

  async #applyConnector(writes: WriteContext, trigger: Trigger): Promise<ConditionState> {
    const { kube } = writes;
    const { images, pullPolicy } = this.#settings;
    const { messageQueueType: type = "", secret: secretName, functionref } = trigger.spec;
    const ref = refOf(trigger);
    const image = images[type];
    if (!isDnsLabel(ref.name)) return INVALID_NAME;
    if (typeof image !== "string") return conditions.noConnector(trigger);
    if (secretName && RESERVED_SECRETS.includes(secretName)) return conditions.secretReserved(secretName);
    const children = await fetchChildren(writes, trigger);
    const conflict = conditions.nameConflict(children, trigger);
    if (conflict) return conflict;
    if (!children.scaledObject.current && !(await isKedaInstalled(writes)))
      return conditions.kedaMissing(trigger);

    const { current } = children.deployment;
    const secret = secretName ? await kube.get(Secrets, { ...ref, name: secretName }, writes) : undefined;
    const secretKeys = Object.keys(secret?.data ?? {}).sort();
    const tokenSha256 = sha256(await ensureToken(writes, ref));
    const [router, restricted] = [this.#router, needsRestriction(current)];
    const connector = { trigger, secretKeys, image, pullPolicy, router, tokenSha256, restricted };
    const deployment = desiredConnector(connector);

    // The grants are written first, so that no pod starts before the routers can accept its token.
    const hasOldPods =
      current !== undefined && !(matchesDesired(current, deployment) && hasRolledOut(current));
    const grant = { function: referencedName(functionref), tokenSha256 };
    const grants = grantsDuringRollout(grant, trigger.status?.connectorGrants ?? [], hasOldPods);
    await this.#setGrants(writes, trigger, grants);
    if (secretName && !secret) return conditions.secretNotFound({ ...ref, name: secretName });

    await syncChild(writes, children.authentication, desiredAuthentication(connector));
    await syncChild(writes, children.deployment, deployment);
    await syncScaledObject(writes, children, connector);
    return conditions.connectorCondition(children, type);
  }

  /**
   * Deletes the trigger's objects. A connector that kept running would take messages off the queue and fail
   * them.
   */
  async #deleteConnector(writes: WriteContext, trigger: Trigger): Promise<void> {
    const { scaledObject, authentication, deployment } = await fetchChildren(writes, trigger);
    await syncChild(writes, scaledObject, undefined);
    await syncChild(writes, authentication, undefined);
    // The Deployment is deleted last, because the tenant controller removes this component's permissions when
    // it is gone.
    await syncChild(writes, deployment, undefined);
    await deleteToken(writes, refOf(trigger));
    await this.#setGrants(writes, trigger, []);
  }

  async #setGrants(writes: WriteContext, trigger: Trigger, grants: ConnectorGrant[]): Promise<void> {
    const { kube, signal } = writes;
    if (containsFields(trigger.status?.connectorGrants, grants)) return;
    const patch = {
      metadata: { resourceVersion: trigger.metadata.resourceVersion },
      status: { connectorGrants: grants.length > 0 ? grants : null },
    };
    this.#triggers.updateFromWrite(
      await kube.patch(QueueTriggers, refOf(trigger), patch, { subresource: "status", signal }),
    );
  }
}

function mayHaveConnector({ spec, status }: QueueTrigger): boolean {
  return spec.mqtkind === "keda" || status?.connectorGrants !== undefined;
}

/**
 * Applies the ScaledObject. An existing autoscaler with a long name keeps it, until KEDA rejects a change
 * because of it.
 */
async function syncScaledObject(writes: WriteContext, children: ConnectorChildren, connector: Connector) {
  const { scaledObject } = children;
  const short = shortAutoscalerName(connector.trigger.metadata.name);
  const sync = (name?: string) => syncChild(writes, scaledObject, desiredScaledObject(connector, name));
  const { current } = scaledObject;
  if (!short || !current || current.spec.advanced?.horizontalPodAutoscalerConfig?.name) return sync(short);
  await sync().catch((error: unknown) => {
    if (isRejectedByApiServer(error) && error.message.includes("HPA name")) return sync(short);
    throw error;
  });
}

async function isKedaInstalled({ kube, signal }: WriteContext): Promise<boolean> {
  const served = await kube
    .json<{ resources: { name: string }[] }>({ target: `/apis/${KEDA_API}`, signal })
    .catch(ignoreStatus(404));
  const isServed = ({ plural }: Kind) => served?.resources.some(({ name }) => name === plural);
  return [ScaledObjects, TriggerAuthentications].every(isServed);
}

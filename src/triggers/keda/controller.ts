import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import { CONNECTOR_TOKENS, isDnsLabel, Label, RESERVED_SECRETS } from "../../api/names.ts";
import { needsRestriction } from "../../api/pods/status.ts";
import { isBrokerType } from "../../api/queues.ts";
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
  type Stored,
} from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { Job } from "../source.ts";
import { childrenOf, isCurrent, syncChild, type Children, type Pass } from "./children.ts";
import {
  desiredAuthentication,
  desiredDeployment,
  desiredScaledObject,
  shortAutoscalerName,
  type Connector,
} from "./desired.ts";
import { connectorVerdict } from "./status.ts";
import { KEDA_API, ScaledObjects, TriggerAuthentications } from "./kinds.ts";
import { dropToken, ensureToken, grantsDuring, hasRolledOut, type Grant } from "./tokens.ts";

export interface KedaSettings {
  /** By `messageQueueType`. Empty when KEDA triggers are turned off. */
  images: Record<string, unknown>;
  pullPolicy: string;
}

/** The trigger's own Secret is read again this often, as we may not watch a tenant's Secrets. */
const RECHECK_MS = { working: MINUTE, stalled: 10 * SECOND };

const NO_KEDA = stalled(
  "KedaMissing",
  "KEDA is not installed. An administrator can install it from keda.sh.",
);

/** Keeps the connectors of `mqtkind: keda`. They outlive this process, so a job's end alone removes nothing. */
export class Connectors {
  readonly #context: Context;
  readonly #triggers: Informer<QueueTrigger>;
  readonly #settings: KedaSettings;
  readonly #router: Connector["router"];
  /** By namespace and name. */
  readonly #jobs = new Map<string, Map<string, Job<QueueTrigger>>>();
  readonly #watches: Informer<KubeObject>[];
  readonly #queue: WorkQueue;

  constructor(
    context: Context,
    triggers: Informer<QueueTrigger>,
    { routerPort, ...settings }: KedaSettings & { routerPort: number },
  ) {
    this.#context = context;
    this.#triggers = triggers;
    this.#settings = settings;
    const service = { namespace: context.controlPlane, name: "router-internal" };
    this.#router = {
      named: clusterResolver.service(service, routerPort),
      dialled: context.addresses.service(service, routerPort),
    };
    this.#queue = new WorkQueue({ reconcile: this.#reconcile, log: context.log });
    const labelled = { labelSelector: Label.connector };
    this.#watches = [
      ...[Deployments, ScaledObjects, TriggerAuthentications].map((kind) => this.#watch(kind, labelled)),
      this.#watch(Secrets, { fieldSelector: `metadata.name=${CONNECTOR_TOKENS}` }),
    ];
    triggers.onChange(({ object }) => this.#reconsider([object]));
    context.tenants.onChange((tenant) => this.#reconsider(triggers.inNamespace(tenant)));
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#queue.run(leaderSignal, []);
    this.#reconsider(this.#triggers.all());
  }

  async run(job: Job<QueueTrigger>): Promise<void> {
    const ref = refOf(job.trigger);
    const jobs = getOrCreate(this.#jobs, ref.namespace, () => new Map<string, Job<QueueTrigger>>());
    jobs.set(ref.name, job);
    for (const watch of this.#watches) watch.open(ref.namespace);
    this.#queue.add(ref);

    await whenAborted(job.signal);
    jobs.delete(ref.name);
    if (jobs.size > 0) return;
    this.#jobs.delete(ref.namespace);
    for (const watch of this.#watches) watch.close(ref.namespace);
  }

  /** Not one of the tenant set's: a missing KEDA is the trigger's trouble, and not its tenant's. */
  #watch(kind: Kind, scope: Scope): Informer<KubeObject> {
    const { kube, log, signal } = this.#context;
    const watch = new Informer({
      kube,
      log,
      signal,
      kind,
      scope: { ...scope, metadataOnly: true },
      transform: withCladdingAnnotations,
    });
    const reconsiderAll = (namespace: string) => this.#reconsider(this.#triggers.inNamespace(namespace));
    watch.onSyncChange(reconsiderAll);
    watch.onChange(({ object }) => {
      const [namespace, name] = [namespaceOf(object), object.metadata.labels?.[Label.connector]];
      if (!name) reconsiderAll(namespace);
      else if (this.#jobs.get(namespace)?.has(name)) this.#queue.add({ namespace, name });
    });
    return watch;
  }

  #reconsider(triggers: Stored<QueueTrigger>[]): void {
    for (const trigger of triggers) if (mayHaveConnector(trigger)) this.#queue.add(refOf(trigger));
  }

  readonly #reconcile: Reconciler = async (ref, signal) => {
    const { kube, tenants } = this.#context;
    const [pass, trigger] = [{ kube, signal }, this.#triggers.get(ref)];
    if (!tenants.hasRoleBindings(ref.namespace) || !this.#triggers.isSynced(ref.namespace)) return undefined;
    // The rest goes with its owner.
    if (!trigger) return void (await dropToken(pass, ref));
    if (trigger.spec.mqtkind !== "keda" || tenants.phaseOf(ref.namespace) !== "active")
      return void (mayHaveConnector(trigger) && (await this.#remove(pass, trigger)));

    const job = this.#jobs.get(ref.namespace)?.get(ref.name);
    if (!job || job.signal.aborted || isDeleting(trigger)) return undefined;
    const verdict = await this.#converge(pass, trigger).catch((error: unknown) => {
      if (isRejectedByApiServer(error))
        return stalled("ConnectorRefused", `Kubernetes refuses it: ${error.message}`);
      if (!signal.aborted && !hasStatus(error, 409))
        job.report(stalled("ConnectorNotMade", messageOf(error)));
      throw error;
    });
    job.report(verdict);
    return { requeueAfterMs: verdict.status === "False" ? RECHECK_MS.stalled : RECHECK_MS.working };
  };

  async #converge(pass: Pass, trigger: Stored<QueueTrigger>): Promise<ConditionState> {
    const { images, pullPolicy } = this.#settings;
    const { messageQueueType: type = "", secret: secretName, functionref } = trigger.spec;
    const ref = refOf(trigger);
    const image = images[type];
    if (!isDnsLabel(ref.name)) return INVALID_NAME;
    if (typeof image !== "string")
      return withBuiltInHint(
        stalled("NoConnector", `This install has no KEDA connector for "${type}". See the chart's mqt_keda.`),
        trigger,
      );
    if (secretName && RESERVED_SECRETS.includes(secretName))
      return stalled(
        "SecretReserved",
        `Secret ${secretName} holds Cladding's keys. Name another in spec.secret.`,
      );
    const children = await childrenOf(pass, trigger);
    const clash = nameClash(children, trigger);
    if (clash) return clash;
    if (!children.scaledObject.live && !(await hasKeda(pass))) return withBuiltInHint(NO_KEDA, trigger);

    const { live } = children.deployment;
    const secret = secretName ? await pass.kube.get(Secrets, { ...ref, name: secretName }, pass) : undefined;
    const secretKeys = Object.keys(secret?.data ?? {}).sort();
    const tokenSha256 = sha256(await ensureToken(pass, ref));
    const connector = {
      trigger,
      secretKeys,
      image,
      pullPolicy,
      router: this.#router,
      tokenSha256,
      restricted: needsRestriction(live),
    };
    const deployment = desiredDeployment(connector);

    // First, so that no pod starts before the routers can know its token.
    const hasOldPods = live !== undefined && !(isCurrent(live, deployment) && hasRolledOut(live));
    const grant = { function: functionref?.name ?? "", tokenSha256 };
    await this.#setGrants(
      pass,
      trigger,
      grantsDuring(grant, trigger.status?.connectorGrants ?? [], hasOldPods),
    );
    if (secretName && !secret)
      return stalled(
        "SecretNotFound",
        `Create Secret ${ref.namespace}/${secretName}, or change spec.secret.`,
      );

    await syncChild(pass, children.authentication, desiredAuthentication(connector));
    await syncChild(pass, children.deployment, deployment);
    await syncScaledObject(pass, children, connector);
    return connectorVerdict(children, type);
  }

  /** A connector that ran on would take messages off the queue and fail them. */
  async #remove(pass: Pass, trigger: Stored<QueueTrigger>): Promise<void> {
    const { scaledObject, authentication, deployment } = await childrenOf(pass, trigger);
    await syncChild(pass, scaledObject, undefined);
    await syncChild(pass, authentication, undefined);
    // A leaving tenant's controller waits for this one before it takes our rights away.
    await syncChild(pass, deployment, undefined);
    await dropToken(pass, refOf(trigger));
    await this.#setGrants(pass, trigger, []);
  }

  async #setGrants({ kube, signal }: Pass, trigger: Stored<QueueTrigger>, grants: Grant[]): Promise<void> {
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

function nameClash(
  { deployment, scaledObject, authentication }: Children,
  { spec }: QueueTrigger,
): ConditionState | undefined {
  const taken = [deployment, scaledObject, ...(spec.secret ? [authentication] : [])].find(
    (each) => each.takenBy,
  );
  return (
    taken &&
    stalled(
      "NameTaken",
      `${taken.kind.kind} ${taken.takenBy} is not this trigger's. Delete it, or give the trigger another name.`,
    )
  );
}

/** An autoscaler that KEDA has already made under a long name keeps that name, until KEDA refuses a change for it. */
async function syncScaledObject(pass: Pass, { scaledObject }: Children, connector: Connector): Promise<void> {
  const short = shortAutoscalerName(connector.trigger.metadata.name);
  const sync = (name?: string) => syncChild(pass, scaledObject, desiredScaledObject(connector, name));
  const { live } = scaledObject;
  if (!short || !live || live.spec.advanced?.horizontalPodAutoscalerConfig?.name) return sync(short);
  await sync().catch((error: unknown) => {
    if (isRejectedByApiServer(error) && error.message.includes("HPA name")) return sync(short);
    throw error;
  });
}

function withBuiltInHint(verdict: ConditionState, trigger: Stored<QueueTrigger>): ConditionState {
  if (!isBrokerType(trigger.spec.messageQueueType)) return verdict;
  const { namespace, name } = refOf(trigger);
  const command = `clad mqtrigger update -n ${namespace} --name ${name} --mqtkind fission`;
  return { ...verdict, message: `${verdict.message} The built-in consumer needs no KEDA: run "${command}".` };
}

async function hasKeda({ kube, signal }: Pass): Promise<boolean> {
  const served = await kube
    .json<{ resources: { name: string }[] }>({ target: `/apis/${KEDA_API}`, signal })
    .catch(ignoreStatus(404));
  const isServed = ({ plural }: Kind) => served?.resources.some(({ name }) => name === plural);
  return [ScaledObjects, TriggerAuthentications].every(isServed);
}

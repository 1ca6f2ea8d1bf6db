/** Serves MessageQueueTriggers with `mqtkind: fission`, whose messages this process consumes itself. */

import type { QueueTrigger } from "../../api/kinds.ts";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { isUnchangedSinceTakeover } from "../../api/queues.ts";
import { getOrCreate, hashObject } from "../../base/data.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { periodic } from "../../base/periodic.ts";
import { linkedAbortController, jitter, sleepOrAbort } from "../../base/time.ts";
import { ready, stalled } from "../../kube/conditions.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Secrets } from "../../kube/kinds.ts";
import { refOf } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { TriggerRun } from "../source.ts";
import type { Destination, Dial, QueueSubscription } from "./worker/protocol.ts";
import { BrokerNotAllowed, Destinations, type DialContext } from "./destinations.ts";
import { queueMetrics, type ConsumerMetrics } from "./metrics.ts";
import { FissionConsumerGroups } from "../fission/consumer-groups.ts";
import { unsendableField } from "./headers.ts";
import { ignoredByBuiltIn } from "./ignored-fields.ts";
import { messageHandlers } from "./deliver.ts";
import { secretsIn, subscriptionOf } from "./config.ts";
import { WorkerPool } from "./worker-pool.ts";
import { Unacknowledged } from "./unacknowledged.ts";
import { readSharedKafka, type KafkaSettings } from "../../component/shared-kafka.ts";

export interface QueueSettings {
  /** The bundle of worker/main.ts. */
  program: URL;
  kafka?: KafkaSettings;
  /**
   * How often a trigger's Secret is read again. A watch would need permission to list all of the tenant's
   * Secrets.
   */
  recheckMs: number;
  /** CIDRs that no trigger may connect to. */
  blockedRanges: string[];
}

/** How many of a subscription's most recent broker addresses are checked again. */
const MAX_RECHECKED_DIALS = 256;

interface RunState {
  seenAt: number;
  consumerMetrics: ConsumerMetrics;
  unacknowledged: Unacknowledged;
}

type Run = TriggerRun<QueueTrigger>;

/** Returns the part of a `TriggerSource` that serves these triggers. Each tenant's broker clients run in a worker thread. */
export function builtInConsumers(context: Context, invoker: Invoker, settings: QueueSettings) {
  const groups = new FissionConsumerGroups(context);
  const workers = new WorkerPool(settings.program);
  const destinations = new Destinations(context, settings.blockedRanges);
  const addMetrics = queueMetrics(context.metrics);
  /** The state that survives the restarts of a run, by the run's signal. */
  const runStates = new WeakMap<AbortSignal, RunState>();
  const intervalMs = () => jitter(settings.recheckMs);

  const stateOf = ({ trigger, signal }: Run) =>
    getOrCreate(runStates, signal, () => ({
      seenAt: Date.now(),
      consumerMetrics: addMetrics(refOf(trigger), trigger.spec.topic, signal),
      unacknowledged: new Unacknowledged(),
    }));

  /** Consumes until the run ends, the subscription is outdated, or a broker's address is not allowed. */
  async function consume(run: Run, subscription: QueueSubscription): Promise<BrokerNotAllowed | undefined> {
    const current = linkedAbortController(run.signal);
    const { consumerMetrics, unacknowledged } = stateOf(run);
    const { handleMessage, responseTooLarge } = messageHandlers(invoker, run);
    const redact = (text: string) =>
      secretsIn(subscription).reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    const { type, topic, group } = subscription;
    const message = `The trigger consumes ${topic} as ${type === "kafka" ? "group" : "consumer"} ${group}.`;
    const dialContext = { tenant: run.target.namespace, subscription, signal: run.signal };
    const dialled = new Map<string, Dial>();
    const permit = async (dial: Dial): Promise<Destination[]> => {
      const permitted = await destinations.permit(dialContext, dial);
      dialled.set(`${dial.host} ${dial.port}`, dial);
      for (const key of dialled.keys()) if (dialled.size > MAX_RECHECKED_DIALS) dialled.delete(key);
      return permitted;
    };
    const recheck = { name: "recheck-subscription", intervalMs, initialDelayMs: intervalMs(), log: run.log };
    void periodic({ ...recheck, signal: current.signal }, async () => {
      if (await isOutdated(run, dialContext, [...dialled.values()])) current.abort();
    });
    try {
      await workers.consume(run.target.namespace, subscription, {
        signal: current.signal,
        permit,
        handleMessage: unacknowledged.wrap(consumerMetrics.wrap(handleMessage)),
        responseTooLarge,
        acknowledged: (messageId) => unacknowledged.forget(messageId),
        lag: consumerMetrics.setLag,
        report(problem) {
          consumerMetrics.isSubscribed = true;
          run.report(problem ? stalled("PublishFailed", redact(problem)) : ready("Subscribed", message));
        },
      });
      return undefined;
    } catch (error) {
      if (current.signal.aborted) return undefined;
      if (error instanceof BrokerNotAllowed) return error;
      throw new Error(redact(messageOf(error)), { cause: error });
    } finally {
      consumerMetrics.isSubscribed = false;
      current.abort();
    }
  }

  /** Returns whether the subscription's settings have changed, or one of its connections is no longer allowed. */
  async function isOutdated(run: Run, dialContext: DialContext, dialled: Dial[]): Promise<boolean> {
    const { subscription } = dialContext;
    // Messages keep flowing while the API server is unavailable.
    const desired = await resolve(run).catch(() => subscription);
    if (desired instanceof UserError || hashObject(desired) !== hashObject(subscription)) return true;
    // A grant may have been removed, or an address may now belong to another tenant.
    for (const dial of dialled) {
      const outcome: unknown = await destinations.permit(dialContext, dial).catch((error: unknown) => error);
      if (outcome instanceof BrokerNotAllowed) return true;
    }
    return false;
  }

  /** Returns the subscription for the current Secret and grants, or the error that the user must fix. */
  async function resolve(run: Run): Promise<QueueSubscription | UserError> {
    const { trigger, signal } = run;
    const { seenAt } = stateOf(run);
    const fissionGroup = await groups.of(trigger, signal);
    try {
      const field = unsendableField(trigger.spec);
      if (field) throw new UserError(`spec.${field} has a character that an HTTP header cannot carry.`);
      const secret = isUnchangedSinceTakeover(trigger, fissionGroup) ? {} : await secretOf(context.kube, run);
      const grantedTopics = context.tenants.get(run.target.namespace)?.allow.kafkaTopics;
      const shared = settings.kafka && (await readSharedKafka(settings.kafka));
      return subscriptionOf({ trigger, secret, fissionGroup, seenAt, grantedTopics, shared });
    } catch (error) {
      if (error instanceof UserError) return error;
      throw error;
    }
  }

  return {
    async run(run: Run): Promise<void> {
      while (!run.signal.aborted) {
        const desired = await resolve(run);
        const problem = desired instanceof UserError ? desired : await consume(run, desired);
        if (!problem) continue;
        const reason = problem instanceof BrokerNotAllowed ? "BrokerNotAllowed" : "SettingsInvalid";
        run.report(stalled(reason, problem.message));
        await sleepOrAbort(intervalMs(), run.signal);
      }
    },
    ignoredFields: (trigger: Run["trigger"]) =>
      ignoredByBuiltIn(trigger, isUnchangedSinceTakeover(trigger, groups.recorded(refOf(trigger)))),
  };
}

/** Returns the decoded entries of the trigger's Secret. */
async function secretOf(kube: KubeClient, { trigger, target, signal }: Run): Promise<Record<string, string>> {
  const [namespace, name] = [target.namespace, trigger.spec.secret];
  if (!name) return {};
  if (RESERVED_SECRETS.includes(name))
    throw new UserError(`Secret ${name} holds Cladding's keys. Name another Secret in spec.secret.`);
  const isValidName = /^[a-z0-9][a-z0-9.-]*$/.test(name);
  const secret = isValidName ? await kube.get(Secrets, { namespace, name }, { signal }) : undefined;
  if (!secret)
    throw new UserError(`There is no Secret ${name} in ${namespace}. Create it, or change spec.secret.`);
  const entries = Object.entries(secret.data ?? {});
  return Object.fromEntries(entries.map(([key, data]) => [key, Buffer.from(data, "base64").toString()]));
}

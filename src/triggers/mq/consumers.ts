/** Serves MessageQueueTriggers with `mqtkind: fission`, whose messages this process consumes itself. */

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { QueueTrigger } from "../../api/kinds.ts";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { isUnchangedSinceTakeover } from "../../api/queues.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../../base/errors.ts";
import { periodic } from "../../base/periodic.ts";
import { linkedAbortController, jitter, onAbort, sleepOrAbort } from "../../base/time.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Secrets } from "../../kube/kinds.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { TriggerRun } from "../source.ts";
import type { Destination, Dial, Subscription } from "./worker/protocol.ts";
import { BrokerNotAllowed, Destinations, type DialContext } from "./destinations.ts";
import { QueueMetrics, type ConsumerMetrics } from "./metrics.ts";
import { FissionConsumerGroups } from "../fission/consumer-groups.ts";
import { unsendableField } from "./headers.ts";
import { ignoredByBuiltIn } from "./ignored-fields.ts";
import { messageHandlers } from "./deliver.ts";
import { secretsIn, subscriptionOf, type SharedKafka } from "./config.ts";
import { WorkerPool } from "./worker-pool.ts";
import { Unacknowledged } from "./unacknowledged.ts";

export interface QueueSettings {
  /** The bundle of worker/main.ts. */
  program: URL;
  kafka?: Omit<SharedKafka, "tls"> & { tls?: { dir: string; rejectUnauthorized: boolean } };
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

export class BuiltInConsumers {
  readonly #context: Context;
  readonly #invoker: Invoker;
  readonly #settings: QueueSettings;
  readonly #groups: FissionConsumerGroups;
  readonly #workers: WorkerPool;
  readonly #metrics: QueueMetrics;
  readonly #destinations: Destinations;
  /** The state that survives the restarts of a run, by the run's signal. */
  readonly #runStates = new WeakMap<AbortSignal, RunState>();

  constructor(context: Context, invoker: Invoker, settings: QueueSettings) {
    this.#context = context;
    this.#invoker = invoker;
    this.#settings = settings;
    this.#groups = new FissionConsumerGroups(context);
    this.#workers = new WorkerPool(settings.program);
    this.#destinations = new Destinations(context, settings.blockedRanges);
    this.#metrics = new QueueMetrics(context.metrics);
  }

  async run(run: TriggerRun<QueueTrigger>): Promise<void> {
    while (!run.signal.aborted) {
      const desired = await this.#resolve(run);
      const problem = desired instanceof UserError ? desired : await this.#consume(run, desired);
      if (!problem) continue;
      const reason = problem instanceof BrokerNotAllowed ? "BrokerNotAllowed" : "SettingsInvalid";
      run.report(stalled(reason, problem.message));
      await sleepOrAbort(jitter(this.#settings.recheckMs), run.signal);
    }
  }

  ignoredFields(trigger: Stored<QueueTrigger>): string[] {
    return ignoredByBuiltIn(
      trigger,
      isUnchangedSinceTakeover(trigger, this.#groups.recorded(refOf(trigger))),
    );
  }

  #stateOf({ trigger, signal }: TriggerRun<QueueTrigger>): RunState {
    let state = this.#runStates.get(signal);
    if (!state) {
      const consumerMetrics = this.#metrics.open(refOf(trigger), trigger.spec.topic);
      state = { seenAt: Date.now(), consumerMetrics, unacknowledged: new Unacknowledged() };
      this.#runStates.set(signal, state);
      onAbort(signal, () => consumerMetrics.close());
    }
    return state;
  }

  /** Consumes until the run ends, the subscription is outdated, or a broker's address is not allowed. */
  async #consume(
    run: TriggerRun<QueueTrigger>,
    subscription: Subscription,
  ): Promise<BrokerNotAllowed | undefined> {
    const current = linkedAbortController(run.signal);
    const { consumerMetrics, unacknowledged } = this.#stateOf(run);
    const { handleMessage, responseTooLarge } = messageHandlers(this.#invoker, run);
    const redact = (text: string) =>
      secretsIn(subscription).reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    const dialContext = { tenant: run.target.namespace, subscription, signal: run.signal };
    const dialled = new Map<string, Dial>();
    const permit = async (dial: Dial): Promise<Destination[]> => {
      const destinations = await this.#destinations.permit(dialContext, dial);
      dialled.set(`${dial.host} ${dial.port}`, dial);
      for (const key of dialled.keys()) if (dialled.size > MAX_RECHECKED_DIALS) dialled.delete(key);
      return destinations;
    };
    const intervalMs = () => jitter(this.#settings.recheckMs);
    const recheck = { name: "recheck-subscription", intervalMs, initialDelayMs: intervalMs(), log: run.log };
    void periodic({ ...recheck, signal: current.signal }, async () => {
      if (await this.#isOutdated(run, dialContext, dialled)) current.abort();
    });
    try {
      await this.#workers.consume(run.target.namespace, subscription, {
        signal: current.signal,
        permit,
        handleMessage: unacknowledged.wrap(consumerMetrics.wrap(handleMessage)),
        responseTooLarge,
        acknowledged: (messageId) => unacknowledged.forget(messageId),
        lag: consumerMetrics.setLag,
        report(problem) {
          consumerMetrics.isSubscribed = true;
          run.report(problem ? stalled("PublishFailed", redact(problem)) : subscribed(subscription));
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
  async #isOutdated(
    run: TriggerRun<QueueTrigger>,
    dialContext: DialContext,
    dialled: Map<string, Dial>,
  ): Promise<boolean> {
    const { subscription } = dialContext;
    // Messages keep flowing while the API server is unavailable.
    const desired = await this.#resolve(run).catch(() => subscription);
    if (desired instanceof UserError || hashObject(desired) !== hashObject(subscription)) return true;
    // A grant may have been removed, or an address may now belong to another tenant.
    for (const dial of [...dialled.values()]) {
      const outcome: unknown = await this.#destinations
        .permit(dialContext, dial)
        .catch((error: unknown) => error);
      if (outcome instanceof BrokerNotAllowed) return true;
    }
    return false;
  }

  async #resolve(run: TriggerRun<QueueTrigger>): Promise<Subscription | UserError> {
    const { trigger, signal } = run;
    const { seenAt } = this.#stateOf(run);
    const fissionGroup = await this.#groups.of(trigger, signal);
    try {
      const field = unsendableField(trigger.spec);
      if (field) throw new UserError(`spec.${field} has a character that an HTTP header cannot carry.`);
      const secret = isUnchangedSinceTakeover(trigger, fissionGroup) ? {} : await this.#secretOf(run);
      const grantedTopics = this.#context.tenants.get(run.target.namespace)?.allow.kafkaTopics;
      return subscriptionOf({
        trigger,
        secret,
        fissionGroup,
        seenAt,
        grantedTopics,
        shared: await this.#shared(),
      });
    } catch (error) {
      if (error instanceof UserError) return error;
      throw error;
    }
  }

  async #secretOf({
    trigger,
    target: { namespace },
    signal,
  }: TriggerRun<QueueTrigger>): Promise<Record<string, string>> {
    const name = trigger.spec.secret;
    if (!name) return {};
    if (RESERVED_SECRETS.includes(name))
      throw new UserError(`Secret ${name} holds Cladding's keys. Name another Secret in spec.secret.`);
    const secret = /^[a-z0-9][a-z0-9.-]*$/.test(name)
      ? await this.#context.kube.get(Secrets, { namespace, name }, { signal })
      : undefined;
    if (!secret)
      throw new UserError(`There is no Secret ${name} in ${namespace}. Create it, or change spec.secret.`);
    return Object.fromEntries(
      Object.entries(secret.data ?? {}).map(([entry, data]) => [
        entry,
        Buffer.from(data, "base64").toString(),
      ]),
    );
  }

  async #shared(): Promise<SharedKafka | undefined> {
    const { kafka } = this.#settings;
    if (!kafka?.tls) return kafka && { ...kafka, tls: undefined };
    const { dir, rejectUnauthorized } = kafka.tls;
    const [ca, cert, key] = await Promise.all(
      ["caCert", "userCert", "userKey"].map((name) => readFile(join(dir, name), "utf8").catch(ignoreMissing)),
    );
    return { ...kafka, tls: { ca, cert, key, rejectUnauthorized } };
  }
}

function subscribed({ type, topic, group }: Subscription): ConditionState {
  return ready(
    "Subscribed",
    `The trigger consumes ${topic} as ${type === "kafka" ? "group" : "consumer"} ${group}.`,
  );
}

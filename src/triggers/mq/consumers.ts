/** The triggers whose messages we consume ourselves. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { QueueTrigger } from "../../api/kinds.ts";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { isUnchangedSinceTakeover } from "../../api/queues.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../../base/errors.ts";
import { linkedAbortController, jitter, onAbort, sleepOrAbort } from "../../base/time.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Secrets } from "../../kube/kinds.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Invoker } from "../../invoke/client.ts";
import type { Job } from "../source.ts";
import type { Destination, Dial, Subscription } from "./worker/protocol.ts";
import { BrokerNotAllowed, Destinations, type Caller } from "./destinations.ts";
import { QueueFigures, type Consumer } from "./metrics.ts";
import { InheritedGroups } from "../fission/consumer-groups.ts";
import { unsendableField } from "./headers.ts";
import { ignoredByBuiltIn } from "./ignored-fields.ts";
import { settler } from "./deliver.ts";
import { secretsIn, subscriptionOf, type SharedKafka } from "./config.ts";
import { BrokerThreads } from "./worker-pool.ts";
import { Unacknowledged } from "./unacknowledged.ts";

export interface QueueSettings {
  /** The bundle of thread/main.ts. */
  program: URL;
  kafka?: Omit<SharedKafka, "tls"> & { tls?: { dir: string; rejectUnauthorized: boolean } };
  /** How often a trigger's Secret is read again. To watch one would take the right to list them all. */
  recheckMs: number;
  /** CIDRs that no trigger may connect to. */
  blockedRanges: string[];
}

/** How many of a subscription's latest connections are checked again. */
const MOST_RECHECKED = 256;

export class BuiltInConsumers {
  readonly #context: Context;
  readonly #invoker: Invoker;
  readonly #settings: QueueSettings;
  readonly #groups: InheritedGroups;
  readonly #threads: BrokerThreads;
  readonly #figures: QueueFigures;
  readonly #destinations: Destinations;
  /** By the job's signal, which is the same for every attempt at one spec. */
  readonly #specs = new WeakMap<
    AbortSignal,
    { seenAt: number; consumer: Consumer; unacknowledged: Unacknowledged }
  >();

  constructor(context: Context, invoker: Invoker, settings: QueueSettings) {
    this.#context = context;
    this.#invoker = invoker;
    this.#settings = settings;
    this.#groups = new InheritedGroups(context);
    this.#threads = new BrokerThreads(settings.program);
    this.#destinations = new Destinations(context, settings.blockedRanges);
    this.#figures = new QueueFigures(context.metrics);
  }

  async run(job: Job<QueueTrigger>): Promise<void> {
    while (!job.signal.aborted) {
      const wanted = await this.#resolve(job);
      const obstacle = wanted instanceof UserError ? wanted : await this.#consume(job, wanted);
      if (!obstacle) continue;
      const reason = obstacle instanceof BrokerNotAllowed ? "BrokerNotAllowed" : "SettingsInvalid";
      job.report(stalled(reason, obstacle.message));
      await sleepOrAbort(jitter(this.#settings.recheckMs), job.signal);
    }
  }

  ignoredFields(trigger: Stored<QueueTrigger>): string[] {
    return ignoredByBuiltIn(
      trigger,
      isUnchangedSinceTakeover(trigger, this.#groups.recorded(refOf(trigger))),
    );
  }

  #specOf({ trigger, signal }: Job<QueueTrigger>) {
    let spec = this.#specs.get(signal);
    if (!spec) {
      const consumer = this.#figures.open(refOf(trigger), trigger.spec.topic);
      this.#specs.set(
        signal,
        (spec = { seenAt: Date.now(), consumer, unacknowledged: new Unacknowledged() }),
      );
      onAbort(signal, () => consumer.close());
    }
    return spec;
  }

  /** Until the job ends, the subscription should be another, or it is refused a connection. */
  async #consume(job: Job<QueueTrigger>, subscription: Subscription): Promise<BrokerNotAllowed | undefined> {
    const current = linkedAbortController(job.signal);
    const { consumer, unacknowledged } = this.#specOf(job);
    const { settle, answerRefused } = settler(this.#invoker, job);
    const redact = (text: string) =>
      secretsIn(subscription).reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    const caller = { tenant: job.fn.namespace, subscription, signal: job.signal };
    const dialled = new Map<string, Dial>();
    const permit = async (dial: Dial): Promise<Destination[]> => {
      const destinations = await this.#destinations.permit(caller, dial);
      dialled.set(`${dial.host} ${dial.port}`, dial);
      for (const key of dialled.keys()) if (dialled.size > MOST_RECHECKED) dialled.delete(key);
      return destinations;
    };
    void this.#whenOutdated(job, { caller, subscription, dialled }, current.signal).then(() =>
      current.abort(),
    );
    try {
      await this.#threads.consume(job.fn.namespace, subscription, {
        signal: current.signal,
        permit,
        settle: unacknowledged.remembering(consumer.counting(settle)),
        answerRefused,
        acknowledged: (messageId) => unacknowledged.forget(messageId),
        lag: consumer.setLag,
        report(trouble) {
          consumer.isSubscribed = true;
          job.report(trouble ? stalled("PublishFailed", redact(trouble)) : subscribed(subscription));
        },
      });
      return undefined;
    } catch (error) {
      if (current.signal.aborted) return undefined;
      if (error instanceof BrokerNotAllowed) return error;
      throw new Error(redact(messageOf(error)), { cause: error });
    } finally {
      consumer.isSubscribed = false;
      current.abort();
    }
  }

  async #whenOutdated(
    job: Job<QueueTrigger>,
    {
      caller,
      subscription,
      dialled,
    }: { caller: Caller; subscription: Subscription; dialled: Map<string, Dial> },
    signal: AbortSignal,
  ) {
    for (;;) {
      await sleepOrAbort(jitter(this.#settings.recheckMs), signal);
      if (signal.aborted) return;
      // Messages flow on while the API server is away.
      const wanted = await this.#resolve(job).catch(() => subscription);
      if (wanted instanceof UserError || hashObject(wanted) !== hashObject(subscription)) return;
      // A grant may have ended, or an address may have become another tenant's.
      for (const dial of [...dialled.values()]) {
        const outcome: unknown = await this.#destinations
          .permit(caller, dial)
          .catch((error: unknown) => error);
        if (outcome instanceof BrokerNotAllowed) return;
      }
    }
  }

  async #resolve(job: Job<QueueTrigger>): Promise<Subscription | UserError> {
    const { trigger, signal } = job;
    const { seenAt } = this.#specOf(job);
    const inherited = await this.#groups.of(trigger, signal);
    try {
      const field = unsendableField(trigger.spec);
      if (field) throw new UserError(`spec.${field} has a character that an HTTP header cannot carry.`);
      const secret = isUnchangedSinceTakeover(trigger, inherited) ? {} : await this.#secretOf(job);
      const grantedTopics = this.#context.tenants.get(job.fn.namespace)?.allow.kafkaTopics;
      return subscriptionOf({
        trigger,
        secret,
        inherited,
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
    fn: { namespace },
    signal,
  }: Job<QueueTrigger>): Promise<Record<string, string>> {
    const name = trigger.spec.secret;
    if (!name) return {};
    if (RESERVED_SECRETS.includes(name))
      throw new UserError(`Secret ${name} holds Cladding's keys. Name another in spec.secret.`);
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
  return ready("Subscribed", `It consumes ${topic} as ${type === "kafka" ? "group" : "consumer"} ${group}.`);
}

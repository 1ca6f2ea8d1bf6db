/** The triggers whose messages we consume ourselves. */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { QueueTrigger } from "../../api/kinds.ts";
import { RESERVED_SECRETS } from "../../api/names.ts";
import { fingerprint } from "../../base/data.ts";
import { ignoreMissing, messageOf, UserError } from "../../base/errors.ts";
import { childController, jitter, onAbort, sleep } from "../../base/time.ts";
import { ready, stalled, type Verdict } from "../../kube/conditions.ts";
import { Secrets } from "../../kube/kinds.ts";
import { refOf } from "../../kube/objects.ts";
import type { Context } from "../../tenancy/component.ts";
import type { Invoker } from "../invoker.ts";
import type { Job } from "../job.ts";
import type { Subscription } from "./broker.ts";
import { QueueFigures, type Consumer } from "./figures.ts";
import { InheritedGroups } from "./groups.ts";
import { unsendableField } from "./headers.ts";
import { settler } from "./settle.ts";
import { isAsInherited, secretsIn, subscriptionOf, type SharedKafka } from "./subscription.ts";
import { BrokerThreads } from "./threads.ts";

export interface QueueSettings {
  /** The bundle of thread/main.ts. */
  program: URL;
  kafka?: Omit<SharedKafka, "tls"> & { tls?: { dir: string; rejectUnauthorized: boolean } };
  /** How often a trigger's Secret is read again. To watch one would take the right to list them all. */
  recheckMs: number;
}

export class BuiltInConsumers {
  readonly #context: Context;
  readonly #invoker: Invoker;
  readonly #settings: QueueSettings;
  readonly #groups: InheritedGroups;
  readonly #threads: BrokerThreads;
  readonly #figures: QueueFigures;
  /** By the job's signal, which is the same for every attempt at one spec. */
  readonly #specs = new WeakMap<AbortSignal, { seenAt: number; consumer: Consumer }>();

  constructor(context: Context, invoker: Invoker, settings: QueueSettings) {
    this.#context = context;
    this.#invoker = invoker;
    this.#settings = settings;
    this.#groups = new InheritedGroups(context);
    this.#threads = new BrokerThreads(settings.program);
    this.#figures = new QueueFigures(context.metrics);
  }

  async run(job: Job<QueueTrigger>): Promise<void> {
    while (!job.signal.aborted) {
      const wanted = await this.#resolve(job);
      if (wanted instanceof UserError) {
        job.report(stalled("SettingsInvalid", wanted.message));
        await sleep(jitter(this.#settings.recheckMs), job.signal);
      } else await this.#consume(job, wanted);
    }
  }

  #specOf({ trigger, signal }: Job<QueueTrigger>) {
    let spec = this.#specs.get(signal);
    if (!spec) {
      const consumer = this.#figures.open(refOf(trigger));
      this.#specs.set(signal, (spec = { seenAt: Date.now(), consumer }));
      onAbort(signal, () => consumer.close());
    }
    return spec;
  }

  /** Until the job ends, or until the subscription should be another. */
  async #consume(job: Job<QueueTrigger>, subscription: Subscription): Promise<void> {
    const current = childController(job.signal);
    const { consumer } = this.#specOf(job);
    const redact = (text: string) =>
      secretsIn(subscription).reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    void this.#whenOutdated(job, subscription, current.signal).then(() => current.abort());
    try {
      await this.#threads.consume(job.fn.namespace, subscription, {
        signal: current.signal,
        settle: consumer.counting(subscription.topic, settler(this.#invoker, job)),
        report(trouble) {
          consumer.isSubscribed = true;
          job.report(trouble ? stalled("PublishFailed", redact(trouble)) : subscribed(subscription));
        },
      });
    } catch (error) {
      if (current.signal.aborted) return;
      throw new Error(redact(messageOf(error)), { cause: error });
    } finally {
      consumer.isSubscribed = false;
      current.abort();
    }
  }

  async #whenOutdated(job: Job<QueueTrigger>, subscription: Subscription, signal: AbortSignal) {
    for (;;) {
      await sleep(jitter(this.#settings.recheckMs), signal);
      if (signal.aborted) return;
      // Messages flow on while the API server is away.
      const wanted = await this.#resolve(job).catch(() => subscription);
      if (wanted instanceof UserError || fingerprint(wanted) !== fingerprint(subscription)) return;
    }
  }

  async #resolve(job: Job<QueueTrigger>): Promise<Subscription | UserError> {
    const { trigger, signal } = job;
    const { seenAt } = this.#specOf(job);
    const inherited = await this.#groups.of(trigger, signal);
    try {
      const field = unsendableField(trigger.spec);
      if (field) throw new UserError(`spec.${field} has a character that an HTTP header cannot carry.`);
      const secret = isAsInherited(trigger, inherited) ? {} : await this.#secretOf(job);
      return subscriptionOf({ trigger, secret, inherited, seenAt, shared: await this.#shared() });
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

function subscribed({ type, topic, group }: Subscription): Verdict {
  return ready("Subscribed", `It consumes ${topic} as ${type === "kafka" ? "group" : "consumer"} ${group}.`);
}

/**
 * The main thread's side of one subscription. It serves the requests of the worker, and shuts the
 * subscription down.
 */

import { MessageChannel, type Worker } from "node:worker_threads";
import { messageOf } from "../../base/errors.ts";
import { linkedAbortController, onAbort, SECOND, sleepOrAbort, whenAborted } from "../../base/time.ts";
import type { MessageHandlers } from "./deliver.ts";
import { BrokerNotAllowed } from "./destinations.ts";
import type {
  ConsumerContext,
  Destination,
  Dial,
  FromWorker,
  Message,
  SubscribeMessage,
  QueueSubscription,
  ToWorker,
} from "./worker/protocol.ts";

export interface WorkerHandle {
  thread: Pick<Worker, "postMessage">;
  /** Ends the thread, and with it all of the tenant's subscriptions. */
  terminate(reason: string): void;
  /** Aborts, with the reason, when the thread has ended or is being terminated. */
  terminated: AbortSignal;
}

export interface Subscriber
  extends Pick<ConsumerContext, "signal" | "report" | "acknowledged" | "lag">, MessageHandlers {
  /**
   * Returns the addresses to connect to. `BrokerNotAllowed` ends the subscription. Other errors fail one
   * connection.
   */
  permit: (dial: Dial) => Promise<Destination[]>;
}

/** The time that each phase of a shutdown may take. See `#shutDown`. */
const GRACE_PERIODS = { invocationsMs: 18 * SECOND, acksMs: 4 * SECOND, closeMs: 10 * SECOND };

export class SubscriptionChannel {
  readonly #worker: WorkerHandle;
  readonly #subscriber: Subscriber;
  readonly #grace: typeof GRACE_PERIODS;
  readonly #channel = new MessageChannel();
  readonly #inFlight = new Set<Promise<void>>();
  /** Aborts when the shutdown begins. No invocation starts after that. */
  readonly #stop: AbortController;
  /** Aborts to cancel the invocations that are still in flight. */
  readonly #cancel = linkedAbortController();
  /** Aborts when the consumer in the worker has ended. */
  readonly #ended = linkedAbortController();
  #error?: Error;

  constructor(worker: WorkerHandle, subscriber: Subscriber, grace = GRACE_PERIODS) {
    this.#worker = worker;
    this.#subscriber = subscriber;
    this.#grace = grace;
    this.#stop = linkedAbortController(subscriber.signal);
  }

  async run(subscription: QueueSubscription): Promise<void> {
    const { port1, port2: port } = this.#channel;
    const { thread, terminated } = this.#worker;
    port1.on("message", (event: FromWorker) => this.#onEvent(event));
    const removeListener = onAbort(terminated, () =>
      this.#onEnd(`The client for this tenant's brokers was stopped: ${String(terminated.reason)}`),
    );
    thread.postMessage({ subscription, port } satisfies SubscribeMessage, [port]);

    await whenAborted(this.#stop.signal);
    await this.#shutDown();
    removeListener();
    port1.close();
    if (this.#error) throw this.#error;
  }

  /** Stops the subscription in three phases. Each phase ends when its work is done, or after its grace period. */
  async #shutDown(): Promise<void> {
    // 1. The consumer takes no more messages, and the invocations in flight finish.
    this.#send({ type: "stop" });
    const timer = setTimeout(() => this.#cancel.abort(), this.#grace.invocationsMs);
    await Promise.all(this.#inFlight);
    clearTimeout(timer);

    // 2. The consumer publishes their replies, and acknowledges their messages.
    await sleepOrAbort(this.#grace.acksMs, this.#ended.signal);

    // 3. The consumer closes its connections. If it does not, only ending the thread makes sure that it
    // consumes no more.
    this.#send({ type: "forceStop" });
    await sleepOrAbort(this.#grace.closeMs, this.#ended.signal);
    if (!this.#ended.signal.aborted) this.#worker.terminate("a broker kept it from closing a connection");
  }

  #onEvent(event: FromWorker): void {
    const subscriber = this.#subscriber;
    switch (event.type) {
      case "message":
        return this.#onMessage(event.id, event.message);
      case "responseTooLarge":
        return this.#send({
          type: "ackDecision",
          id: event.id,
          decision: subscriber.responseTooLarge(event.position),
        });
      case "dial":
        return void this.#onDial(event.id, event.dial);
      case "acknowledged":
        return subscriber.acknowledged(event.messageId);
      case "lag":
        return subscriber.lag(event.partition, event.messages);
      case "report":
        return subscriber.report(event.problem);
      case "end":
        return this.#onEnd(event.failure);
    }
  }

  #onMessage(id: number, message: Message): void {
    const handled = this.#subscriber
      .handleMessage(message, { stopSignal: this.#stop.signal, cancelSignal: this.#cancel.signal })
      .then((decision) => this.#send({ type: "ackDecision", id, decision }))
      .finally(() => this.#inFlight.delete(handled));
    this.#inFlight.add(handled);
  }

  async #onDial(id: number, dial: Dial): Promise<void> {
    const outcome = await this.#subscriber.permit(dial).catch((error: unknown) => {
      if (error instanceof BrokerNotAllowed) {
        // The first such error takes priority over the connection failure that it causes in the client.
        if (!(this.#error instanceof BrokerNotAllowed)) this.#error = error;
        this.#stop.abort();
      }
      return messageOf(error);
    });
    this.#send({ type: "permit", id, outcome });
  }

  #onEnd(failure: string | undefined): void {
    if (!this.#ended.signal.aborted && failure !== undefined) this.#error ??= new Error(failure);
    this.#ended.abort();
    this.#stop.abort();
  }

  #send(event: ToWorker): void {
    this.#channel.port1.postMessage(event);
  }
}

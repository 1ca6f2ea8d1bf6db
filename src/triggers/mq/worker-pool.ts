import { MessageChannel, Worker } from "node:worker_threads";
import { getOrCreate } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { linkedAbortController, onAbort, SECOND, sleepOrAbort, whenAborted } from "../../base/time.ts";
import type {
  Destination,
  Dial,
  FromThread,
  Opening,
  Receiver,
  Subscription,
  ToThread,
} from "./worker/protocol.ts";
import { BrokerNotAllowed } from "./destinations.ts";
import type { Settler } from "./deliver.ts";

/** What a call that is under way gets when its subscription ends, then the broker to acknowledge it, then the thread to close. */
const CALL_GRACE_MS = 18 * SECOND;
const BROKER_GRACE_MS = 4 * SECOND;
const THREAD_GRACE_MS = 10 * SECOND;

/** Longer than the pause between a failing trigger's attempts, so that each does not load the clients anew. */
const IDLE_MS = 60 * SECOND;

const HEAP_MIB = 256;

interface Thread {
  worker: Worker;
  /** Aborts, with the cause, when the thread has ended. */
  life: AbortController;
  users: number;
  idle?: NodeJS.Timeout;
}

interface Subscriber extends Pick<Receiver, "signal" | "report" | "acknowledged" | "lag">, Settler {
  /** Gives the addresses that the client may connect to. A refusal ends the subscription, and another error only that connection. */
  permit: (dial: Dial) => Promise<Destination[]>;
}

/**
 * A tenant chooses its broker, and a broker can make a client throw outside any promise, spin, or buffer without end.
 * So each tenant's clients run in a thread of their own, which takes only that tenant's triggers down with it.
 */
export class BrokerThreads {
  readonly #program: URL;
  readonly #threads = new Map<string, Thread>();

  constructor(program: URL) {
    this.#program = program;
  }

  /** Resolves when it has been stopped and has wound up. Rejects when the subscription fails. */
  async consume(tenant: string, subscription: Subscription, subscriber: Subscriber): Promise<void> {
    const thread = getOrCreate(this.#threads, tenant, () => this.#start(tenant));
    clearTimeout(thread.idle);
    thread.users++;
    try {
      await converse(thread, subscription, subscriber);
    } finally {
      if (--thread.users === 0)
        thread.idle = setTimeout(() => thread.life.abort("it was idle"), IDLE_MS).unref();
    }
  }

  #start(tenant: string): Thread {
    const worker = new Worker(this.#program, { resourceLimits: { maxOldGenerationSizeMb: HEAP_MIB } });
    const life = linkedAbortController();
    worker.on("error", (error) => life.abort(messageOf(error))).on("exit", () => life.abort("it has ended"));
    worker.unref();
    onAbort(life.signal, () => {
      this.#threads.delete(tenant);
      void worker.terminate();
    });
    return { worker, life, users: 0 };
  }
}

async function converse({ worker, life }: Thread, subscription: Subscription, subscriber: Subscriber) {
  const { port1: port, port2 } = new MessageChannel();
  const send = (event: ToThread) => port.postMessage(event);
  const [until, calls, ended] = [
    linkedAbortController(subscriber.signal),
    linkedAbortController(),
    linkedAbortController(),
  ];
  const settling = new Set<Promise<unknown>>();
  let failure: string | undefined;
  let refusal: Error | undefined;
  const end = (cause?: string) => {
    if (!ended.signal.aborted) failure = cause;
    ended.abort();
    until.abort();
  };

  port.on("message", (event: FromThread) => {
    if (event.type === "end") return end(event.failure);
    if (event.type === "report") return subscriber.report(event.trouble);
    if (event.type === "acknowledged") return subscriber.acknowledged(event.messageId);
    if (event.type === "lag") return subscriber.lag(event.partition, event.messages);
    if (event.type === "answerRefused")
      return send({ type: "settlement", id: event.id, settlement: subscriber.answerRefused(event.position) });
    if (event.type === "dial")
      return void subscriber
        .permit(event.dial)
        .catch((error: unknown) => {
          if (error instanceof BrokerNotAllowed) {
            refusal ??= error;
            until.abort();
          }
          return messageOf(error);
        })
        .then((outcome) => send({ type: "permit", id: event.id, outcome }));
    const work = subscriber
      .settle(event.message, { until: until.signal, signal: calls.signal })
      .then((settlement) => send({ type: "settlement", id: event.id, settlement }))
      .finally(() => settling.delete(work));
    settling.add(work);
  });
  const detach = onAbort(life.signal, () =>
    end(`The client for this tenant's brokers was stopped: ${String(life.signal.reason)}`),
  );
  worker.postMessage({ subscription, port: port2 } satisfies Opening, [port2]);

  await whenAborted(until.signal);
  send({ type: "stop" });
  const impatience = setTimeout(() => calls.abort(), CALL_GRACE_MS);
  await Promise.all(settling);
  clearTimeout(impatience);
  await sleepOrAbort(BROKER_GRACE_MS, ended.signal);
  send({ type: "overdue" });
  await sleepOrAbort(THREAD_GRACE_MS, ended.signal);
  // Nothing else would make sure that it consumes no more.
  if (!ended.signal.aborted) life.abort("a broker kept it from closing a connection");
  detach();
  port.close();
  if (refusal) throw refusal;
  if (failure !== undefined) throw new Error(failure);
}

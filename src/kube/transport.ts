import { connect, constants, type ClientHttp2Session } from "node:http2";
import { PassThrough, pipeline, type Readable } from "node:stream";
import { messageOf } from "../base/errors.ts";
import { isStream, type Answer, type Call } from "../base/http-client.ts";
import { onAbort, SECOND } from "../base/time.ts";
import type { Cluster, Credentials } from "./cluster.ts";

/** Watches get connections of their own, so that an ordinary request never waits behind them. */
export type Lane = "requests" | "watches";

export interface Transport {
  send(call: Call, lane: Lane): Promise<Answer>;
  close(): void;
}

export class ConnectionError extends Error {}

export interface Liveness {
  pingEveryMs: number;
  /** How long a connection attempt or a PING may go unanswered. */
  deadlineMs: number;
}

interface Connection {
  session: ClientHttp2Session;
  streams: number;
}

/** A server that refuses an upload resets the stream after its answer. That must not spoil the reading of it. */
function readingHalf(stream: Readable): Readable {
  const half = stream.pipe(new PassThrough());
  stream.once("close", () => half.end());
  return half.once("close", () => stream.destroy());
}

/** HTTP/2 connections to one API server, each filled to the stream limit that the server announces. */
export class Http2Transport implements Transport {
  readonly #cluster: Cluster;
  readonly #liveness: Liveness;
  readonly #basePath: string;
  readonly #sessions = new Set<ClientHttp2Session>();
  readonly #usable: Record<Lane, Set<Connection>> = { requests: new Set(), watches: new Set() };
  readonly #connecting: Partial<Record<Lane, Promise<void>>> = {};
  #credentials?: Credentials;
  #refreshing?: Promise<Credentials>;

  constructor(cluster: Cluster, liveness: Liveness = { pingEveryMs: 15 * SECOND, deadlineMs: 10 * SECOND }) {
    this.#cluster = cluster;
    this.#liveness = liveness;
    this.#basePath = new URL(cluster.server).pathname.replace(/\/$/, "");
  }

  async send(call: Call, lane: Lane): Promise<Answer> {
    const answer = await this.#sendOnce(call, lane);
    if (answer.status !== 401) return answer;

    // The token or certificate may have been replaced since we read it.
    this.#credentials = undefined;
    if (isStream(call.body)) return answer;
    answer.body.resume();
    return this.#sendOnce(call, lane);
  }

  close(): void {
    for (const session of this.#sessions) session.destroy();
  }

  async #sendOnce({ method = "GET", target, headers, body, signal }: Call, lane: Lane): Promise<Answer> {
    signal?.throwIfAborted();
    const credentials = await this.#currentCredentials();
    const connection = await this.#reserve(lane, credentials);

    return new Promise((resolve, reject) => {
      const stream = connection.session.request(
        { ":method": method, ":path": this.#basePath + target, ...headers, ...credentials.headers },
        { endStream: body === undefined },
      );
      const fail = (cause: unknown) =>
        reject(signal?.aborted ? (signal.reason as Error) : this.#failure(cause));
      const detach = onAbort(signal, () => stream.close(constants.NGHTTP2_CANCEL));
      stream.on("error", fail);
      stream.once("close", () => {
        detach();
        connection.streams--;
        fail("the connection closed before it answered");
      });
      stream.once("response", (head) =>
        resolve({
          status: head[":status"] ?? 0,
          headers: head,
          body: isStream(body) ? readingHalf(stream) : stream,
        }),
      );
      if (isStream(body)) pipeline(body, stream, () => undefined);
      else if (body !== undefined) stream.end(body);
    });
  }

  async #currentCredentials(): Promise<Credentials> {
    if (this.#credentials && Date.now() < (this.#credentials.expiresAt ?? Infinity)) return this.#credentials;
    this.#refreshing ??= this.#cluster
      .credentials()
      .then((fresh) => {
        // A client certificate belongs to a connection, so a new one needs new connections.
        if (fresh.cert) for (const session of this.#sessions) session.close();
        return (this.#credentials = fresh);
      })
      .finally(() => (this.#refreshing = undefined));
    return this.#refreshing;
  }

  /** Past the server's limit, HTTP/2 queues a stream without any error. So we count, and open another connection. */
  async #reserve(lane: Lane, credentials: Credentials): Promise<Connection> {
    for (;;) {
      for (const connection of this.#usable[lane]) {
        const { session, streams } = connection;
        if (session.closed || session.destroyed) continue;
        if (streams >= (session.remoteSettings.maxConcurrentStreams ?? 100)) continue;
        connection.streams++;
        return connection;
      }
      await (this.#connecting[lane] ??= this.#connect(lane, credentials).finally(() => {
        this.#connecting[lane] = undefined;
      }));
    }
  }

  #connect(lane: Lane, { cert, key }: Credentials): Promise<void> {
    const session = connect(this.#cluster.server, { ...this.#cluster.tls, cert, key, maxSessionMemory: 256 });
    const connection = { session, streams: 0 };
    const giveUp = (what: string) =>
      setTimeout(() => session.destroy(new Error(`${what} timed out`)), this.#liveness.deadlineMs).unref();
    let deadline = giveUp("connecting");

    const heartbeat = setInterval(() => {
      if (session.connecting || session.closed || session.destroyed) return;
      if (connection.streams === 0 && this.#usable[lane].size > 1) return session.close();
      // A dropped route leaves a watch silent for ever, and only an unanswered PING shows it.
      const pending = (deadline = giveUp("a PING"));
      session.ping(() => clearTimeout(pending));
    }, this.#liveness.pingEveryMs).unref();

    this.#sessions.add(session);
    return new Promise((resolve, reject) => {
      session.on("error", (error) => reject(this.#failure(error)));
      session.once("remoteSettings", () => {
        clearTimeout(deadline);
        this.#usable[lane].add(connection);
        resolve();
      });
      session.once("close", () => {
        clearTimeout(deadline);
        clearInterval(heartbeat);
        this.#usable[lane].delete(connection);
        this.#sessions.delete(session);
        reject(this.#failure("it closed the connection"));
      });
    });
  }

  #failure(cause: unknown): ConnectionError {
    const message = `Cannot reach the Kubernetes API server at ${this.#cluster.server}: ${messageOf(cause)}`;
    return new ConnectionError(message, { cause });
  }
}

import { connect, constants, type ClientHttp2Session, type ClientHttp2Stream } from "node:http2";
import { PassThrough, pipeline, type Readable } from "node:stream";
import { connect as connectTls } from "node:tls";
import { isStream, type HttpResponse, type HttpRequest } from "../base/http-client.ts";
import { backoff, onAbort, SECOND, sleepOrAbort } from "../base/time.ts";
import type { RestConfig, Credentials } from "./rest-config.ts";
import { CredentialCache } from "./credential-cache.ts";
import { tlsOptions } from "./tls.ts";
import { ConnectionError, pathPrefixOf, type ConnectionPool, type Transport } from "./transport.ts";

/** The cause of a `ConnectionError`, before anything was sent. */
export class NoHttp2Error extends Error {}

export interface Liveness {
  pingEveryMs: number;
  /** How long a connection attempt or a PING may go unanswered. */
  deadlineMs: number;
}

interface Connection {
  session: ClientHttp2Session;
  /** The client certificate that it was made with. */
  cert: string | undefined;
  streams: number;
  watches: Set<ClientHttp2Stream>;
  /** After a GOAWAY, the server processes no stream with a higher id. */
  lastStreamId: number;
}

const UNPROCESSED_ATTEMPTS = 12;

/** A server that refuses an upload resets the stream after its answer. That must not spoil the reading of it. */
function readingHalf(stream: Readable): Readable {
  const half = stream.pipe(new PassThrough());
  stream.once("close", () => half.end());
  return half.once("close", () => stream.destroy());
}

/** HTTP/2 connections to one API server, each filled to the stream limit that the server announces. */
export class Http2Transport implements Transport {
  readonly credentials: CredentialCache;
  readonly #cluster: RestConfig;
  readonly #liveness: Liveness;
  readonly #prefix: string;
  readonly #sessions = new Set<ClientHttp2Session>();
  readonly #usable: Record<ConnectionPool, Set<Connection>> = { requests: new Set(), watches: new Set() };
  readonly #connecting: Partial<Record<ConnectionPool, Promise<unknown>>> = {};

  constructor(
    cluster: RestConfig,
    liveness: Liveness = { pingEveryMs: 15 * SECOND, deadlineMs: 10 * SECOND },
  ) {
    this.credentials = new CredentialCache(cluster);
    this.#cluster = cluster;
    this.#liveness = liveness;
    this.#prefix = pathPrefixOf(cluster);
  }

  /** A call that the server says it has not processed, as around a GOAWAY, is sent again whatever its method. */
  async send(call: HttpRequest, lane: ConnectionPool): Promise<HttpResponse> {
    for (let attempt = 1; ; attempt++) {
      call.signal?.throwIfAborted();
      const credentials = await this.credentials.current();
      // A stream can be read only once. On a connection of its own, no other request can bring it a GOAWAY.
      const isUpload = isStream(call.body);
      const connection = await (isUpload ? this.#connect(credentials) : this.#reserve(lane, credentials));
      const answer = await this.#request(connection, call, credentials);
      if (answer) return answer;
      if (isUpload || attempt === UNPROCESSED_ATTEMPTS)
        throw new ConnectionError(this.#cluster, "it has refused to take the request");
      if (attempt > 3) await sleepOrAbort(backoff(attempt - 3, 10, SECOND), call.signal);
    }
  }

  close(): void {
    for (const session of this.#sessions) session.destroy();
  }

  /** Gives `undefined` if the server has not processed it. */
  #request(
    connection: Connection,
    call: HttpRequest,
    credentials: Credentials,
  ): Promise<HttpResponse | undefined> {
    const { method = "GET", target, headers, body, signal } = call;
    const { session, watches } = connection;
    return new Promise((resolve, reject) => {
      if (session.closed || session.destroyed) return resolve(undefined);
      const stream = session.request(
        { ":method": method, ":path": this.#prefix + target, ...headers, ...credentials.headers },
        { endStream: body === undefined },
      );
      if (/^[^?]*\?(.*&)?watch=true/.test(target)) watches.add(stream);
      const fail = (cause: unknown) => {
        const isRefused = stream.rstCode === constants.NGHTTP2_REFUSED_STREAM;
        if (signal?.aborted) reject(signal.reason as Error);
        else if (isRefused || (stream.id ?? 0) > connection.lastStreamId) resolve(undefined);
        else reject(new ConnectionError(this.#cluster, cause));
      };
      const detach = onAbort(signal, () => stream.close(constants.NGHTTP2_CANCEL));
      stream.on("error", fail);
      stream.once("close", () => {
        detach();
        watches.delete(stream);
        connection.streams--;
        if (isStream(body)) session.close();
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

  /** Past the server's limit, HTTP/2 queues a stream without any error. So we count, and open another connection. */
  async #reserve(lane: ConnectionPool, credentials: Credentials): Promise<Connection> {
    const usable = this.#usable[lane];
    // A client certificate belongs to a connection, so a new one needs new connections.
    for (const { session, cert } of usable) if (cert !== credentials.cert) session.close();
    for (;;) {
      for (const connection of usable) {
        const { session, streams } = connection;
        if (session.closed || session.destroyed) continue;
        if (streams >= (session.remoteSettings.maxConcurrentStreams ?? 100)) continue;
        connection.streams++;
        return connection;
      }
      await (this.#connecting[lane] ??= this.#connect(credentials, usable).finally(() => {
        this.#connecting[lane] = undefined;
      }));
    }
  }

  /** It is in `usable` for as long as it lasts. */
  #connect(credentials: Credentials, usable = new Set<Connection>()): Promise<Connection> {
    const socket = connectTls({
      ...tlsOptions(this.#cluster, credentials),
      ALPNProtocols: ["h2", "http/1.1"],
    });
    socket.once("secureConnect", () => {
      if (socket.alpnProtocol !== "h2") session.destroy(new NoHttp2Error("it does not speak HTTP/2"));
    });
    const session = connect(this.#cluster.server, { createConnection: () => socket, maxSessionMemory: 256 });
    const { cert } = credentials;
    const connection: Connection = { session, cert, streams: 0, watches: new Set(), lastStreamId: Infinity };
    const giveUp = (what: string) =>
      setTimeout(() => session.destroy(new Error(`${what} timed out`)), this.#liveness.deadlineMs).unref();
    let deadline = giveUp("connecting");

    const heartbeat = setInterval(() => {
      if (session.connecting || session.destroyed) return;
      // A closing connection takes no PING, so its watches end, and resume on another.
      if (session.closed) return connection.watches.forEach((stream) => stream.close());
      if (connection.streams === 0 && usable.size > 1) return session.close();
      // A dropped route leaves a watch silent for ever, and only an unanswered PING shows it.
      const pending = (deadline = giveUp("a PING"));
      session.ping(() => clearTimeout(pending));
    }, this.#liveness.pingEveryMs).unref();

    this.#sessions.add(session);
    return new Promise((resolve, reject) => {
      session.on("error", (error) => reject(new ConnectionError(this.#cluster, error)));
      session.on("goaway", (_, lastStreamId: number) => (connection.lastStreamId = lastStreamId));
      session.once("remoteSettings", () => {
        clearTimeout(deadline);
        usable.add(connection);
        resolve(connection);
      });
      session.once("close", () => {
        clearTimeout(deadline);
        clearInterval(heartbeat);
        usable.delete(connection);
        this.#sessions.delete(session);
        reject(new ConnectionError(this.#cluster, "it closed the connection"));
      });
    });
  }
}

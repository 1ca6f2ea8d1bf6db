/** The HTTP/2 transport to an API server, which all components use. */

import { connect, constants, type ClientHttp2Session, type ClientHttp2Stream } from "node:http2";
import { PassThrough, pipeline, type Readable } from "node:stream";
import { connect as connectTls } from "node:tls";
import { isStream, type HttpResponse, type HttpRequest } from "../base/http-client.ts";
import { backoff, onAbort, SECOND, sleepOrAbort } from "../base/time.ts";
import type { RestConfig, Credentials } from "./rest-config.ts";
import { CredentialCache } from "./credential-cache.ts";
import { tlsOptions } from "./tls.ts";
import { ConnectionError, pathPrefixOf, type ConnectionPool, type Transport } from "./transport.ts";

/** The cause of a `ConnectionError` when the server does not support HTTP/2. No request has been sent. */
export class NoHttp2Error extends Error {}

export interface Liveness {
  pingEveryMs: number;
  /** The timeout for connecting, and for the reply to a PING. */
  deadlineMs: number;
}

interface Connection {
  session: ClientHttp2Session;
  /** The client certificate that the connection was opened with. */
  cert: string | undefined;
  streams: number;
  watches: Set<ClientHttp2Stream>;
  /** After a GOAWAY, the server processes no stream with a higher id. */
  lastStreamId: number;
}

const UNPROCESSED_ATTEMPTS = 12;

/**
 * Returns the response body as a separate stream. A server that rejects an upload resets the stream after its
 * response, and that reset must not fail the reader.
 */
function responseBodyOf(stream: Readable): Readable {
  const half = stream.pipe(new PassThrough());
  stream.once("close", () => half.end());
  return half.once("close", () => stream.destroy());
}

/** Pools HTTP/2 connections, and fills each up to the stream limit that the server announces. */
export class Http2Transport implements Transport {
  readonly credentials: CredentialCache;
  readonly #config: RestConfig;
  readonly #liveness: Liveness;
  readonly #prefix: string;
  readonly #sessions = new Set<ClientHttp2Session>();
  readonly #usable: Record<ConnectionPool, Set<Connection>> = { requests: new Set(), watches: new Set() };
  readonly #connecting: Partial<Record<ConnectionPool, Promise<unknown>>> = {};

  constructor(
    config: RestConfig,
    liveness: Liveness = { pingEveryMs: 15 * SECOND, deadlineMs: 10 * SECOND },
  ) {
    this.credentials = new CredentialCache(config);
    this.#config = config;
    this.#liveness = liveness;
    this.#prefix = pathPrefixOf(config);
  }

  /**
   * Sends a request. If the server says that it has not processed it, as after a GOAWAY, it is retried
   * whatever its method.
   */
  async send(request: HttpRequest, pool: ConnectionPool): Promise<HttpResponse> {
    for (let attempt = 1; ; attempt++) {
      request.signal?.throwIfAborted();
      const credentials = await this.credentials.current();
      // A streamed body cannot be sent twice. It gets its own connection, where no other request can cause a
      // GOAWAY.
      const isUpload = isStream(request.body);
      const connection = await (isUpload ? this.#connect(credentials) : this.#reserve(pool, credentials));
      const response = await this.#request(connection, request, credentials);
      if (response) return response;
      if (isUpload || attempt === UNPROCESSED_ATTEMPTS)
        throw new ConnectionError(this.#config, "it has refused to take the request");
      if (attempt > 3) await sleepOrAbort(backoff(attempt - 3, 10, SECOND), request.signal);
    }
  }

  close(): void {
    for (const session of this.#sessions) session.destroy();
  }

  /** Sends one attempt. Returns `undefined` if the server has not processed it. */
  #request(
    connection: Connection,
    request: HttpRequest,
    credentials: Credentials,
  ): Promise<HttpResponse | undefined> {
    const { method = "GET", target, headers, body, signal } = request;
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
        else reject(new ConnectionError(this.#config, cause));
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
          body: isStream(body) ? responseBodyOf(stream) : stream,
        }),
      );
      if (isStream(body)) pipeline(body, stream, () => undefined);
      else if (body !== undefined) stream.end(body);
    });
  }

  /**
   * Returns a connection with a free stream, and opens one if there is none. Node would silently queue a
   * stream that exceeds the server's limit.
   */
  async #reserve(pool: ConnectionPool, credentials: Credentials): Promise<Connection> {
    const usable = this.#usable[pool];
    // A client certificate belongs to a connection, so a new certificate needs new connections.
    for (const { session, cert } of usable) if (cert !== credentials.cert) session.close();
    for (;;) {
      for (const connection of usable) {
        const { session, streams } = connection;
        if (session.closed || session.destroyed) continue;
        if (streams >= (session.remoteSettings.maxConcurrentStreams ?? 100)) continue;
        connection.streams++;
        return connection;
      }
      await (this.#connecting[pool] ??= this.#connect(credentials, usable).finally(() => {
        this.#connecting[pool] = undefined;
      }));
    }
  }

  /** Opens a connection, which stays in `usable` until it closes. */
  #connect(credentials: Credentials, usable = new Set<Connection>()): Promise<Connection> {
    const socket = connectTls({
      ...tlsOptions(this.#config, credentials),
      ALPNProtocols: ["h2", "http/1.1"],
    });
    socket.once("secureConnect", () => {
      if (socket.alpnProtocol !== "h2") session.destroy(new NoHttp2Error("it does not speak HTTP/2"));
    });
    const session = connect(this.#config.server, { createConnection: () => socket, maxSessionMemory: 256 });
    const { cert } = credentials;
    const connection: Connection = { session, cert, streams: 0, watches: new Set(), lastStreamId: Infinity };
    const destroyAfterTimeout = (what: string) =>
      setTimeout(() => session.destroy(new Error(`${what} timed out`)), this.#liveness.deadlineMs).unref();
    let deadline = destroyAfterTimeout("connecting");

    const heartbeat = setInterval(() => {
      if (session.connecting || session.destroyed) return;
      // A closing connection cannot be pinged. End its watches, so that they resume on another connection.
      if (session.closed) return connection.watches.forEach((stream) => stream.close());
      if (connection.streams === 0 && usable.size > 1) return session.close();
      // If the network drops the connection silently, a watch just stays quiet. Only a PING timeout detects
      // that.
      const pending = (deadline = destroyAfterTimeout("a PING"));
      session.ping(() => clearTimeout(pending));
    }, this.#liveness.pingEveryMs).unref();

    this.#sessions.add(session);
    return new Promise((resolve, reject) => {
      session.on("error", (error) => reject(new ConnectionError(this.#config, error)));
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
        reject(new ConnectionError(this.#config, "it closed the connection"));
      });
    });
  }
}

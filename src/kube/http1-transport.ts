/** The HTTP/1.1 transport to an API server, for proxies and WebSockets. */

import type { Duplex } from "node:stream";
import { Pool } from "undici";
import { createWebSocketStream, WebSocket } from "ws";
import { getOrCreate, parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import type { HttpResponse, HttpRequest } from "../base/http-client.ts";
import { MIB, readLimited } from "../base/streams.ts";
import { onAbort } from "../base/time.ts";
import { ApiError, USER_AGENT } from "./client.ts";
import type { RestConfig } from "./rest-config.ts";
import type { CredentialCache } from "./credential-cache.ts";
import { dial } from "./dial.ts";
import { ConnectionError, pathPrefixOf, type Transport } from "./transport.ts";

/** Pools HTTP/1.1 connections. Each watch uses a whole connection, so only the CLI uses this transport. */
export class Http1Transport implements Transport {
  readonly credentials: CredentialCache;
  readonly #config: RestConfig;
  readonly #proxy: URL | undefined;
  /** One pool for each client certificate, because a certificate belongs to a connection. */
  readonly #pools = new Map<string | undefined, Pool>();

  constructor(config: RestConfig, credentials: CredentialCache, proxy: URL | undefined) {
    this.credentials = credentials;
    this.#config = config;
    this.#proxy = proxy;
  }

  async send({ method = "GET", target, headers, body, signal }: HttpRequest): Promise<HttpResponse> {
    const credentials = await this.credentials.current();
    const pool = getOrCreate(
      this.#pools,
      credentials.cert,
      () =>
        new Pool(new URL(this.#config.server).origin, {
          connect: (_, done) =>
            void dial(this.#config, credentials, this.#proxy).then(
              (socket) => done(null, socket),
              // Wrap the error, because undici reconnects without end after some of its own error types.
              (error: unknown) => done(new Error(messageOf(error)), null),
            ),
          // Callers set the deadlines, and a watch may be silent for minutes.
          headersTimeout: 0,
          bodyTimeout: 0,
        }),
    );
    const path = pathPrefixOf(this.#config) + target;
    const response = await pool
      .request({ method, path, headers: { ...headers, ...credentials.headers }, body, signal })
      .catch((cause: unknown) => {
        throw signal?.aborted ? signal.reason : this.#failure(cause);
      });
    return {
      status: response.statusCode,
      headers: response.headers,
      body: response.body.on("error", () => undefined),
    };
  }

  async openWebSocket(target: string, protocol: string, signal: AbortSignal): Promise<Duplex> {
    const credentials = await this.credentials.current();
    const socket = await dial(this.#config, credentials, this.#proxy).catch((cause: unknown) => {
      throw this.#failure(cause);
    });
    const url = new URL(pathPrefixOf(this.#config) + target, this.#config.server);
    const webSocket = new WebSocket(url, protocol, {
      createConnection: () => socket,
      headers: { "user-agent": USER_AGENT, ...credentials.headers },
      perMessageDeflate: false,
    });
    const messages = createWebSocketStream(webSocket, { readableObjectMode: true });
    const detach = onAbort(signal, () => messages.destroy(signal.reason as Error));
    return new Promise<Duplex>((resolve, reject) => {
      messages.on("error", reject);
      webSocket.once("open", () => resolve(messages));
      webSocket.once("unexpected-response", (_, response) => {
        const toError = (body: Buffer) => new ApiError(response.statusCode ?? 0, parseJson(body));
        void readLimited(response, MIB)
          .then(toError)
          .then(reject, reject)
          .finally(() => messages.destroy());
      });
    }).finally(detach);
  }

  close(): void {
    for (const pool of this.#pools.values()) void pool.destroy();
    this.#pools.clear();
  }

  #failure(cause: unknown): ConnectionError {
    return new ConnectionError(this.#config, cause, this.#proxy?.host);
  }
}

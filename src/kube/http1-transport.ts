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

/** HTTP/1.1 connections to one API server. Each watch takes one, so it is for the CLI and not for components. */
export class Http1Transport implements Transport {
  readonly credentials: CredentialCache;
  readonly #cluster: RestConfig;
  readonly #proxy: URL | undefined;
  /** By client certificate, which belongs to a connection. */
  readonly #pools = new Map<string | undefined, Pool>();

  constructor(cluster: RestConfig, credentials: CredentialCache, proxy: URL | undefined) {
    this.credentials = credentials;
    this.#cluster = cluster;
    this.#proxy = proxy;
  }

  async send({ method = "GET", target, headers, body, signal }: HttpRequest): Promise<HttpResponse> {
    const credentials = await this.credentials.current();
    const pool = getOrCreate(
      this.#pools,
      credentials.cert,
      () =>
        new Pool(new URL(this.#cluster.server).origin, {
          connect: (_, done) =>
            void dial(this.#cluster, credentials, this.#proxy).then(
              (socket) => done(null, socket),
              // In an error of our own, since undici connects again without end after some of its own.
              (error: unknown) => done(new Error(messageOf(error)), null),
            ),
          // Callers set the deadlines, and a watch may be silent for minutes.
          headersTimeout: 0,
          bodyTimeout: 0,
        }),
    );
    const path = pathPrefixOf(this.#cluster) + target;
    const answer = await pool
      .request({ method, path, headers: { ...headers, ...credentials.headers }, body, signal })
      .catch((cause: unknown) => {
        throw signal?.aborted ? signal.reason : this.#failure(cause);
      });
    return {
      status: answer.statusCode,
      headers: answer.headers,
      body: answer.body.on("error", () => undefined),
    };
  }

  async openWebSocket(target: string, protocol: string, signal: AbortSignal): Promise<Duplex> {
    const credentials = await this.credentials.current();
    const socket = await dial(this.#cluster, credentials, this.#proxy).catch((cause: unknown) => {
      throw this.#failure(cause);
    });
    const url = new URL(pathPrefixOf(this.#cluster) + target, this.#cluster.server);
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
        const refusal = (body: Buffer) => new ApiError(response.statusCode ?? 0, parseJson(body));
        void readLimited(response, MIB)
          .then(refusal)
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
    return new ConnectionError(this.#cluster, cause, this.#proxy?.host);
  }
}

/** The CLI's transport to the API server, which works with every proxy and server that kubectl does. */

import type { Duplex } from "node:stream";
import type { HttpResponse, HttpRequest } from "../base/http-client.ts";
import type { RestConfig } from "./rest-config.ts";
import type { CredentialCache } from "./credential-cache.ts";
import type { Http1Transport } from "./http1-transport.ts";
import { Http2Transport, NoHttp2Error } from "./http2-transport.ts";
import { proxyFor } from "./proxy.ts";
import { ConnectionError, type ConnectionPool, type Transport } from "./transport.ts";

/**
 * Uses HTTP/2 if there is no proxy and the server supports it. Otherwise it loads and uses the HTTP/1.1
 * transport.
 */
export class CliTransport implements Transport {
  readonly credentials: CredentialCache;
  readonly #config: RestConfig;
  readonly #proxy: URL | undefined;
  readonly #http2: Http2Transport;
  #http1?: Promise<Http1Transport>;
  #usesHttp2: boolean;

  constructor(config: RestConfig, env = process.env) {
    this.#config = config;
    this.#proxy = proxyFor(config, env);
    this.#http2 = new Http2Transport(config);
    this.#usesHttp2 = !this.#proxy && new URL(config.server).protocol === "https:";
    this.credentials = this.#http2.credentials;
  }

  async send(request: HttpRequest, pool: ConnectionPool): Promise<HttpResponse> {
    try {
      if (this.#usesHttp2) return await this.#http2.send(request, pool);
    } catch (error) {
      if (!(error instanceof ConnectionError && error.cause instanceof NoHttp2Error)) throw error;
      this.#usesHttp2 = false;
    }
    return (await this.#loadHttp1()).send(request);
  }

  async openWebSocket(target: string, protocol: string, signal: AbortSignal): Promise<Duplex> {
    return (await this.#loadHttp1()).openWebSocket(target, protocol, signal);
  }

  close(): void {
    this.#http2.close();
    void this.#http1?.then((transport) => transport.close());
  }

  #loadHttp1(): Promise<Http1Transport> {
    return (this.#http1 ??= import("./http1-transport.ts").then(
      ({ Http1Transport }) => new Http1Transport(this.#config, this.credentials, this.#proxy),
    ));
  }
}

/** The interface between the Kubernetes client and its HTTP/1.1 and HTTP/2 transports. */

import type { Duplex } from "node:stream";
import { messageOf } from "../base/errors.ts";
import type { HttpResponse, HttpRequest } from "../base/http-client.ts";
import type { RestConfig } from "./rest-config.ts";
import type { CredentialCache } from "./credential-cache.ts";

/** Watches get connections of their own, so that an ordinary request never waits behind them. */
export type ConnectionPool = "requests" | "watches";

/** Sends requests to one API server. */
export interface Transport {
  /** The credentials that the transport adds to each request. */
  readonly credentials?: CredentialCache;
  send(request: HttpRequest, pool: ConnectionPool): Promise<HttpResponse>;
  /** Opens a WebSocket. Only the CLI's transport supports this. */
  openWebSocket?(target: string, protocol: string, signal: AbortSignal): Promise<Duplex>;
  close(): void;
}

export class ConnectionError extends Error {
  constructor({ server }: RestConfig, cause: unknown, through = "") {
    const where = through ? `${server} through the proxy ${through}` : server;
    super(`Cannot reach the Kubernetes API server at ${where}: ${messageOf(cause)}`, { cause });
  }
}

/**
 * Returns the path prefix of a server URL. It is not empty for a server behind a front end such as Rancher.
 */
export function pathPrefixOf({ server }: RestConfig): string {
  return new URL(server).pathname.replace(/\/+$/, "");
}

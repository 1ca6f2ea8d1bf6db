import type { Duplex } from "node:stream";
import { messageOf } from "../base/errors.ts";
import type { HttpResponse, HttpRequest } from "../base/http-client.ts";
import type { RestConfig } from "./rest-config.ts";
import type { CredentialCache } from "./credential-cache.ts";

/** Watches get connections of their own, so that an ordinary request never waits behind them. */
export type ConnectionPool = "requests" | "watches";

/** Carries calls to one API server. */
export interface Transport {
  /** Those that it sends. */
  readonly credentials?: CredentialCache;
  send(call: HttpRequest, lane: ConnectionPool): Promise<HttpResponse>;
  /** Each write is one message, and so is each chunk that is read. Only the CLI's transport has it. */
  openWebSocket?(target: string, protocol: string, signal: AbortSignal): Promise<Duplex>;
  close(): void;
}

export class ConnectionError extends Error {
  constructor({ server }: RestConfig, cause: unknown, through = "") {
    const where = through ? `${server} through the proxy ${through}` : server;
    super(`Cannot reach the Kubernetes API server at ${where}: ${messageOf(cause)}`, { cause });
  }
}

/** What comes before each target, for a server behind a front end such as Rancher's. */
export function pathPrefixOf({ server }: RestConfig): string {
  return new URL(server).pathname.replace(/\/+$/, "");
}

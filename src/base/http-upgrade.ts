/** Lets an ordinary request handler also serve protocol upgrades, such as WebSocket. */

import { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { SECOND } from "./time.ts";

/**
 * A request that counts as an upgrade only if it has no body and does not ask for HTTP/2.
 *
 * When a server listens for upgrades, Node stops parsing every request that has an `Upgrade` header. Java's
 * client and curl offer HTTP/2 on ordinary requests, which must still be parsed. Node 24 has
 * `shouldUpgradeCallback` for this. On earlier versions, overriding the `upgrade` property is the only way.
 */
export class UpgradableRequest extends IncomingMessage {
  // The base class's constructor sets this field, so an initializer here would overwrite it.
  declare private offersUpgrade: boolean | null;

  get upgrade(): boolean {
    if (!this.offersUpgrade) return false;
    const { upgrade = "", "content-length": length = "0", "transfer-encoding": encoding } = this.headers;
    return this.method === "CONNECT" || (length === "0" && !encoding && !/\bh2c?\b/i.test(upgrade));
  }

  set upgrade(offered: boolean | null) {
    this.offersUpgrade = offered;
  }
}

/** Returns the `Upgrade` header if the request is an upgrade whose connection the handler can take over. */
export function upgradeOf(request: IncomingMessage): string | undefined {
  return request instanceof UpgradableRequest && request.upgrade ? request.headers.upgrade : undefined;
}

const KEEP_ALIVE_DELAY_MS = 30 * SECOND;
const CLOSE_TIMEOUT_MS = 30 * SECOND;

/**
 * Returns a response for an upgrade request, for which Node creates none. Closing either it or its socket
 * closes both.
 */
export function responseToUpgrade(request: IncomingMessage, head: Buffer): ServerResponse | undefined {
  const { socket } = request;
  const response = new ServerResponse(request);
  socket.on("error", () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    // The request was pipelined behind another that has no response yet.
    return void socket.destroy();
  }
  response.shouldKeepAlive = false;
  response.once("finish", () => socket.destroySoon());
  socket.unshift(head);
  socket.on("drain", () => response.emit("drain"));
  socket.once("end", () => socket.destroySoon());
  // No HTTP timeout applies from here on, so only TCP keep-alive detects a client that has disappeared.
  socket.setKeepAlive(true, KEEP_ALIVE_DELAY_MS);
  return response;
}

/** Pipes two connections together until one ends. Bytes already sent to the other are still delivered. */
export function splice(client: Duplex, upstream: Duplex): void {
  upstream.on("error", () => client.destroy());
  upstream.once("close", () => endOrDestroy(client));
  client.once("close", () => endOrDestroy(upstream));
  client.pipe(upstream).pipe(client);
}

/**
 * Ends a connection, and destroys it after a timeout. A peer that has stopped reading would otherwise keep it
 * open.
 */
function endOrDestroy(connection: Duplex): void {
  if (connection.destroyed) return;
  const forceClose = setTimeout(() => connection.destroy(), CLOSE_TIMEOUT_MS).unref();
  connection.once("close", () => clearTimeout(forceClose)).end(() => connection.destroy());
}

/** Lets one handler serve requests that ask for another protocol, such as WebSocket, as it serves any other. */
import { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { SECOND } from "./time.ts";

/**
 * Once a server listens for upgrades, Node stops parsing every request that offers one. Java's client and curl offer
 * HTTP/2 with plain requests, bodies included, and those must stay what they are. Node 24 has `shouldUpgradeCallback`
 * for this; before it, the only say that we have is in this property.
 */
export class UpgradableRequest extends IncomingMessage {
  // Set by the base's constructor, so it cannot be initialized here.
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

/** The protocols that the request asks for, if its connection is ours to hand over. */
export function upgradeOf(request: IncomingMessage): string | undefined {
  return request instanceof UpgradableRequest && request.upgrade ? request.headers.upgrade : undefined;
}

const PROBE_AFTER_MS = 30 * SECOND;
const LAST_BYTES_MS = 30 * SECOND;

/** A response on a connection that Node has let go of. It closes with the connection, and the connection with it. */
export function responseToUpgrade(request: IncomingMessage, head: Buffer): ServerResponse | undefined {
  const { socket } = request;
  const response = new ServerResponse(request);
  socket.on("error", () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    // It was pipelined behind a request that has yet to be answered.
    return void socket.destroy();
  }
  response.shouldKeepAlive = false;
  response.once("finish", () => socket.destroySoon());
  socket.unshift(head);
  socket.on("drain", () => response.emit("drain"));
  socket.once("end", () => socket.destroySoon());
  // No timeout applies from here on, so this is how we learn of a caller who has vanished.
  socket.setKeepAlive(true, PROBE_AFTER_MS);
  return response;
}

/** Passes bytes both ways until one side ends. What the other has been sent by then still reaches it, if it reads. */
export function splice(caller: Duplex, upstream: Duplex): void {
  upstream.on("error", () => caller.destroy());
  upstream.once("close", () => hangUp(caller));
  caller.once("close", () => hangUp(upstream));
  caller.pipe(upstream).pipe(caller);
}

/** A peer that has stopped reading would otherwise keep the connection, and all that is held for it, for ever. */
function hangUp(connection: Duplex): void {
  if (connection.destroyed) return;
  const cut = setTimeout(() => connection.destroy(), LAST_BYTES_MS).unref();
  connection.once("close", () => clearTimeout(cut)).end(() => connection.destroy());
}

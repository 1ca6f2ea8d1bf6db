import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { readNonEmpty } from "../../auth/secret-files.ts";
import { onResponseClosed } from "../../base/http-server.ts";

/** For the API server, the executor and files. */
const RESERVED_DESCRIPTORS = 256;

/** Out of descriptors, a process accepts nobody. Each listener gets a third of them, and so do the connections to pods. */
export function affordableConnections(limits = String(readNonEmpty("/proc/self/limits"))): number {
  const descriptors = Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity);
  return Math.max(Math.floor((descriptors - RESERVED_DESCRIPTORS) / 3), 2);
}

/**
 * Bounds one listener's connections. A new one is never turned away, or those that say nothing could lock all others
 * out. Instead it ends the one that has been longest without a request at a function.
 */
export class ConnectionLimiter {
  dropped = 0;
  readonly #limit: number;
  /** The oldest first. */
  readonly #idle = new Set<Socket>();
  /** With their number of requests, which pipelining can take above one. */
  readonly #active = new Map<Socket, number>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  get size(): number {
    return this.#idle.size + this.#active.size;
  }

  readonly accept = (socket: Socket): void => {
    this.#idle.add(socket.once("close", () => this.#idle.delete(socket)));
    if (this.size <= this.#limit) return;
    const [oldest = socket] = this.#idle;
    this.#idle.delete(oldest.destroy());
    this.dropped++;
  };

  /** Keeps the request's connection for as long as the request lasts. */
  markActive(response: ServerResponse): void {
    const { socket } = response.req;
    this.#idle.delete(socket);
    this.#active.set(socket, (this.#active.get(socket) ?? 0) + 1);
    onResponseClosed(response, () => {
      const remaining = (this.#active.get(socket) ?? 1) - 1;
      if (remaining > 0) return void this.#active.set(socket, remaining);
      this.#active.delete(socket);
      if (!socket.destroyed) this.#idle.add(socket);
    });
  }
}

/** Limits the number of connections that a listener keeps open. */

import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { readNonEmpty } from "../../auth/secret-files.ts";
import { onResponseClosed } from "../../base/http-server.ts";

/** File descriptors that are kept for files and for connections to the API server and the executor. */
const RESERVED_DESCRIPTORS = 256;

/**
 * Returns how many connections a listener can have, given the limit on open files. A process without free
 * descriptors cannot accept any connection. Each listener gets a third of them, and connections to pods get
 * the last third.
 */
export function affordableConnections(limits = String(readNonEmpty("/proc/self/limits"))): number {
  const descriptors = Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity);
  return Math.max(Math.floor((descriptors - RESERVED_DESCRIPTORS) / 3), 2);
}

/**
 * At the limit, a new connection closes the one that has gone longest without a request to a function. New
 * connections are never rejected, because clients that connect and send nothing could then lock out all
 * others.
 */
export class ConnectionLimiter {
  dropped = 0;
  readonly #limit: number;
  /** The connections without a request to a function, oldest first. */
  readonly #idle = new Set<Socket>();
  /** The other connections, each with its number of requests. With pipelining, that can be more than one. */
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

  /** Protects the request's connection from being closed until the request ends. */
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

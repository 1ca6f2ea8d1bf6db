import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { readNonEmpty } from "../../auth/secret-files.ts";
import { onResponseClosed } from "../../base/http-server.ts";

/** For the API server, the executor and files. */
const SPARE_DESCRIPTORS = 256;

/** Out of descriptors, a process accepts nobody. Each listener gets a third of them, and so do the connections to pods. */
export function affordableConnections(limits = String(readNonEmpty("/proc/self/limits"))): number {
  const descriptors = Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity);
  return Math.max(Math.floor((descriptors - SPARE_DESCRIPTORS) / 3), 2);
}

/**
 * Bounds one listener's connections. A new one is never turned away, or those that say nothing could lock all others
 * out. Instead it ends the one that has been longest without a request at a function.
 */
export class Connections {
  dropped = 0;
  readonly #limit: number;
  /** The oldest first. */
  readonly #spare = new Set<Socket>();
  /** With their number of requests, which pipelining can take above one. */
  readonly #serving = new Map<Socket, number>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  get size(): number {
    return this.#spare.size + this.#serving.size;
  }

  readonly accept = (socket: Socket): void => {
    this.#spare.add(socket.once("close", () => this.#spare.delete(socket)));
    if (this.size <= this.#limit) return;
    const [oldest = socket] = this.#spare;
    this.#spare.delete(oldest.destroy());
    this.dropped++;
  };

  /** Keeps the request's connection for as long as the request lasts. */
  keep(response: ServerResponse): void {
    const { socket } = response.req;
    this.#spare.delete(socket);
    this.#serving.set(socket, (this.#serving.get(socket) ?? 0) + 1);
    onResponseClosed(response, () => {
      const left = (this.#serving.get(socket) ?? 1) - 1;
      if (left > 0) return void this.#serving.set(socket, left);
      this.#serving.delete(socket);
      if (!socket.destroyed) this.#spare.add(socket);
    });
  }
}

/**
 * Types for undici's SOCKS5 client. Its public agent is not used, because it sets its own TLS options and
 * prints a warning.
 */
declare module "undici/lib/core/socks5-client.js" {
  import { EventEmitter } from "node:events";
  import type { Socket } from "node:net";

  export class Socks5Client extends EventEmitter {
    constructor(socket: Socket, login: { username: string; password: string });
    /** Emits `authenticated`. */
    handshake(): void;
    /** Emits `connected`. */
    connect(host: string, port: number): void;
  }
}

/**
 * Makes every connection of this thread wait for the main thread's permission, and connect only to the
 * permitted address. Neither client has an option for this, and both connect to servers that a broker
 * advertises later.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { lookup } from "node:dns/promises";
import { isIP, Socket, type LookupFunction, type TcpSocketConnectOpts } from "node:net";
import type { Dial, DialDecision } from "./protocol.ts";

export type DialAuthorizer = (dial: Dial) => Promise<DialDecision>;

interface SocketScope {
  permit: DialAuthorizer;
  sockets: Set<Socket>;
  hasEnded: boolean;
}

type Arguments = [options: TcpSocketConnectOpts, onConnect?: (() => void) | null];

const scopes = new AsyncLocalStorage<SocketScope>();

const hosts = new WeakMap<object, string>();

/**
 * Returns the host that a client asked for, which may differ from the address that the socket is connected
 * to.
 */
export function dialledHost(socket: object): string | undefined {
  return hosts.get(socket);
}

/**
 * Runs one subscription, and then closes the sockets that it left open. The NATS client leaves one if a
 * server sends no greeting.
 */
export async function withSockets(permit: DialAuthorizer, work: () => Promise<void>): Promise<void> {
  const scope = { permit, sockets: new Set<Socket>(), hasEnded: false };
  try {
    await scopes.run(scope, work);
  } finally {
    scope.hasEnded = true;
    for (const socket of scope.sockets) socket.destroy();
  }
}

/**
 * Patches `Socket.connect`. A thread has its own copy of `node:net`, so the rest of the process is not
 * affected.
 */
export function guardSockets(): void {
  const prototype = Socket.prototype as { connect: (this: Socket, ...given: Arguments) => Socket };
  const { connect } = prototype;
  prototype.connect = function (...given) {
    // `net.connect` passes its arguments as one array, and `tls.connect` passes them as they are.
    const [options, onConnect] = Array.isArray(given[0]) ? (given[0] as unknown as Arguments) : given;
    // This makes writes wait until the socket is connected.
    Object.assign(this, { connecting: true });
    permittedOptions(this, options)
      .then((checked) => this.destroyed || connect.call(this, checked, onConnect))
      .catch((error: Error) => this.destroy(error));
    return this;
  };
}

async function permittedOptions(
  socket: Socket,
  options: TcpSocketConnectOpts,
): Promise<TcpSocketConnectOpts> {
  const scope = scopes.getStore();
  const [host, port] = [(options.host ?? "").replace(/^\[(.*)\]$/, "$1"), Number(options.port)];
  if (!scope || scope.hasEnded) throw new Error("The subscription has ended.");
  if (!host || !Number.isInteger(port)) throw new Error("The broker's address has no host or no port.");
  hosts.set(socket, host);
  scope.sockets.add(socket);
  socket.once("close", () => scope.sockets.delete(socket));

  const addresses = (await lookup(host, { all: true })).map(({ address }) => address);
  const destinations = await scope.permit({ host, port, addresses });
  if (typeof destinations === "string") throw new Error(destinations);
  const [first] = destinations;
  if (!first) throw new Error(`${host} has no address.`);
  const found = destinations
    .filter((each) => each.port === first.port)
    .map(({ address }) => ({ address, family: isIP(address) }));
  const lookupPermitted: LookupFunction = (_, { all }, done) =>
    all ? done(null, found) : done(null, first.address, isIP(first.address));
  // A host name is kept, because TLS checks the certificate against it.
  return {
    host: isIP(host) ? first.address : host,
    port: first.port,
    lookup: (...args) => process.nextTick(lookupPermitted, ...args),
  };
}

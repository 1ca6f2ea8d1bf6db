/** A TCP proxy for injecting network faults. */

import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";

/** Starts a proxy to a port on loopback. */
export async function startTcpProxy(port: number) {
  const pairs = new Set<[Socket, Socket]>();
  let isPartitioned = false;
  let opened = 0;

  const server = createServer((client) => {
    if (isPartitioned) return void client.destroy();
    const pair: [Socket, Socket] = [client, connect(port, "127.0.0.1")];
    opened++;
    pairs.add(pair);
    for (const socket of pair) {
      socket
        .on("error", () => undefined)
        .on("close", () => pairs.delete(pair) && pair.forEach((each) => each.destroy()));
    }
    client.pipe(pair[1]).pipe(client);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const closeConnections = () => [...pairs].flat().forEach((socket) => socket.destroy());
  return {
    port: (server.address() as AddressInfo).port,
    opened: () => opened,
    /** Stops forwarding data, but keeps the connections open. */
    silence: () => [...pairs].flat().forEach((socket) => socket.unpipe().pause()),
    /** Closes the connections, and rejects new ones until `restore` is called. */
    partition() {
      isPartitioned = true;
      closeConnections();
    },
    restore: () => (isPartitioned = false),
    close() {
      closeConnections();
      server.close();
    },
  };
}

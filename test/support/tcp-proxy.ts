import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";

/** A TCP relay to a port on loopback, for injecting network faults. */
export async function relayTo(port: number) {
  const pairs = new Set<[Socket, Socket]>();
  let refusing = false;
  let opened = 0;

  const server = createServer((client) => {
    if (refusing) return void client.destroy();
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

  const cut = () => [...pairs].flat().forEach((socket) => socket.destroy());
  return {
    port: (server.address() as AddressInfo).port,
    opened: () => opened,
    /** The connections stay open, and nothing passes through them any more. */
    silence: () => [...pairs].flat().forEach((socket) => socket.unpipe().pause()),
    /** Breaks the connections and takes no new ones until `restore`. */
    partition() {
      refusing = true;
      cut();
    },
    restore: () => (refusing = false),
    close() {
      cut();
      server.close();
    },
  };
}

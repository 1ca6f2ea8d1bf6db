import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { connect, credsAuthenticator, type NatsConnection } from "@nats-io/transport-node";
import { SECOND } from "../../../base/time.ts";
import type { NatsSubscription } from "../broker.ts";

/** The client leaves a socket open when it gives up on a server that never greets it, and has no way to reach it. */
const opened = new AsyncLocalStorage<Socket[]>();
subscribe("net.client.socket", (event) => opened.getStore()?.push((event as { socket: Socket }).socket));

export async function dial({
  servers,
  tls,
  login: { creds, ...login },
}: NatsSubscription): Promise<NatsConnection> {
  const sockets: Socket[] = [];
  const closeAll = () => sockets.forEach((socket) => socket.destroy());
  try {
    const connection = await opened.run(sockets, connect, {
      servers,
      tls,
      ...login,
      ...(creds && { authenticator: credsAuthenticator(Buffer.from(creds)) }),
      name: "cladding",
      timeout: 5 * SECOND,
      pingInterval: 10 * SECOND,
      // The supervisor starts us again, with the Secret as it is by then, and says why on the trigger.
      reconnect: false,
    });
    void connection.closed().then(closeAll);
    return connection;
  } catch (cause) {
    closeAll();
    throw new Error(`Cannot connect to ${servers.join(", ")}.`, { cause });
  }
}

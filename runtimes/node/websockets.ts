import type { IncomingMessage, Server } from "node:http";
import type { WebSocket, WebSocketServer } from "ws";
import { getOrCreate } from "../../src/base/data.ts";

/** How a function is called for a WebSocket: with that, and with all that it has open in this pod. */
type SocketFunction = (socket: WebSocket, clients: Set<WebSocket>) => unknown;

const GOING_AWAY = 1001;
const SERVER_ERROR = 1011;

/** Gives the way to tell every client that the pod is going. */
export function serveWebSockets(
  server: Server,
  functionFor: (request: IncomingMessage) => unknown,
): () => void {
  const servers = new Map<SocketFunction, WebSocketServer>();

  server.on("upgrade", (request, connection, head) => {
    const userFunction = functionFor(request) as SocketFunction | undefined;
    connection.on("error", () => undefined);
    if (!userFunction) return void connection.destroy();
    // Most functions never need it.
    void import("ws").then(({ WebSocketServer }) => {
      const sockets = getOrCreate(servers, userFunction, () => new WebSocketServer({ noServer: true }));
      sockets.handleUpgrade(
        request,
        connection,
        head,
        (socket) => void call(userFunction, socket, sockets.clients),
      );
    });
  });
  return () => servers.forEach(({ clients }) => clients.forEach((socket) => socket.close(GOING_AWAY)));
}

async function call(userFunction: SocketFunction, socket: WebSocket, clients: Set<WebSocket>): Promise<void> {
  socket.on("error", (error) => console.error(error));
  try {
    await userFunction(socket, clients);
  } catch (error) {
    console.error(error);
    socket.close(SERVER_ERROR);
  }
}

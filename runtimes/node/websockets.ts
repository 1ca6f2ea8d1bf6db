import type { Server } from "node:http";
import type { WebSocket, WebSocketServer } from "ws";

/** How a function is called for a WebSocket: with that, and with all that its pod has open. */
type SocketFunction = (socket: WebSocket, clients: Set<WebSocket>) => unknown;

const GOING_AWAY = 1001;
const SERVER_ERROR = 1011;

/** Gives the way to tell every client that the pod is going. */
export function serveWebSockets(server: Server, userFunction: () => unknown): () => void {
  let sockets: WebSocketServer | undefined;

  const connect = async (socket: WebSocket, clients: Set<WebSocket>) => {
    socket.on("error", (error) => console.error(error));
    try {
      await (userFunction() as SocketFunction)(socket, clients);
    } catch (error) {
      console.error(error);
      socket.close(SERVER_ERROR);
    }
  };

  server.on("upgrade", (request, connection, head) => {
    connection.on("error", () => undefined);
    if (!userFunction()) return void connection.destroy();
    // Most functions never need it.
    void import("ws").then(({ WebSocketServer }) => {
      const { clients } = (sockets ??= new WebSocketServer({ noServer: true }));
      sockets.handleUpgrade(request, connection, head, (socket) => void connect(socket, clients));
    });
  });
  return () => sockets?.clients.forEach((socket) => socket.close(GOING_AWAY));
}

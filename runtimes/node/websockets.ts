/** Serves WebSocket connections in the Node.js runtime. */

import type { IncomingMessage, Server } from "node:http";
import type { WebSocket, WebSocketServer } from "ws";
import { getOrCreate } from "../../src/base/data.ts";
import { responseToUpgrade } from "../../src/base/http-upgrade.ts";
import { bindToInvocation, runInvocation, runSocketInvocation } from "../invocation.ts";
import { sendInstead } from "./failure.ts";

/** A WebSocket function. It receives the new socket and all of its open sockets in this pod. */
export type SocketFunction = (socket: WebSocket, clients: Set<WebSocket>) => unknown;

const GOING_AWAY = 1001;
const SERVER_ERROR = 1011;

/** Handles the server's upgrade requests. Returns a function that closes every socket with "going away". */
export function serveWebSockets(
  server: Server,
  functionFor: (request: IncomingMessage) => { onWebSocket?: SocketFunction } | undefined,
): () => void {
  const servers = new Map<SocketFunction, WebSocketServer>();

  server.on("upgrade", (request, connection, head) => {
    const served = functionFor(request);
    connection.on("error", () => undefined);
    if (!served) return void connection.destroy();
    const userFunction = served.onWebSocket;
    if (!userFunction) return refuse(request, head);
    // Import `ws` on demand, because most functions never use it.
    void import("ws").then(({ WebSocketServer }) => {
      const sockets = getOrCreate(servers, userFunction, () => new WebSocketServer({ noServer: true }));
      const onOpen = (socket: WebSocket) =>
        runSocketInvocation(request, () => {
          bindToInvocation(socket);
          void invoke(userFunction, socket, sockets.clients);
        });
      sockets.handleUpgrade(request, connection, head, onOpen);
    });
  });
  return () => servers.forEach(({ clients }) => clients.forEach((socket) => socket.close(GOING_AWAY)));
}

function refuse(request: IncomingMessage, head: Buffer): void {
  const response = responseToUpgrade(request, head);
  const text =
    "This function cannot accept a WebSocket. For that, export a function that takes (socket, clients).";
  if (response) runInvocation(response, () => sendInstead(response, 501, text));
}

async function invoke(
  userFunction: SocketFunction,
  socket: WebSocket,
  clients: Set<WebSocket>,
): Promise<void> {
  socket.on("error", (error) => console.error(error));
  try {
    await userFunction(socket, clients);
  } catch (error) {
    console.error(error);
    socket.close(SERVER_ERROR);
  }
}

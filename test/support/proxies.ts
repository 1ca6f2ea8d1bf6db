/**
 * HTTP CONNECT and SOCKS5 proxies that require the login `me:p@ss`. They ignore the requested host, and
 * connect to the requested port on loopback.
 */

import { once } from "node:events";
import type { Server as HttpServer } from "node:http";
import { connect, createServer, type AddressInfo, type Server, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { onTestFinished } from "vitest";

export const LOGIN = "me:p%40ss";

/** Makes the server listen until the test ends, and returns its port. */
export async function listening(server: Server): Promise<number> {
  server.on("connection", (socket) => socket.on("error", () => undefined));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

function pipeToPort(client: Duplex, port: number): void {
  const server = connect(port, "127.0.0.1").on("error", () => client.destroy());
  client.on("error", () => server.destroy());
  client.pipe(server).pipe(client);
}

export function connectProxy(server: HttpServer): Promise<number> {
  return listening(
    server.on("connect", ({ url = "", headers }, client) => {
      if (headers["proxy-authorization"] !== `Basic ${btoa("me:p@ss")}`)
        return void client.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      pipeToPort(client, Number(url.split(":").at(-1)));
    }),
  );
}

export function socksProxy(): Promise<number> {
  const serve = async (client: Socket) => {
    const next = async () => ((await once(client, "data")) as [Buffer])[0];
    await next();
    client.write(Buffer.of(5, 2));
    if ((await next()).toString() !== "\x01\x02me\x04p@ss") return void client.end(Buffer.of(1, 1));
    client.write(Buffer.of(1, 0));
    const request = await next();
    client.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    pipeToPort(client, request.readUInt16BE(request.length - 2));
  };
  return listening(createServer((client) => void serve(client).catch(() => undefined)));
}

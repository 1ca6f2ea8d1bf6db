/** Opens a connection to an API server for HTTP/1.1, directly or through a proxy. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { connect as connectTls, rootCertificates } from "node:tls";
import { Client } from "undici";
import { Socks5Client } from "undici/lib/core/socks5-client.js";
import { onAbort, SECOND, withDeadline } from "../base/time.ts";
import type { RestConfig, Credentials } from "./rest-config.ts";
import { hostOfUrl, portOfUrl, tlsOptions } from "./tls.ts";

const CONNECT_DEADLINE_MS = 10 * SECOND;

export function dial(config: RestConfig, credentials: Credentials, proxy: URL | undefined): Promise<Socket> {
  const server = new URL(config.server);
  return withDeadline(CONNECT_DEADLINE_MS, undefined, async (signal) => {
    const socket = await (!proxy
      ? direct(server, signal)
      : proxy.protocol.startsWith("socks")
        ? throughSocks(proxy, server, signal)
        : throughHttp(proxy, config, signal));
    if (server.protocol === "http:") return socket;
    return ready(connectTls({ ...tlsOptions(config, credentials), socket }), "secureConnect", signal);
  });
}

async function ready(socket: Socket, event: string, signal: AbortSignal): Promise<Socket> {
  const detach = onAbort(signal, () => socket.destroy(signal.reason as Error));
  await once(socket, event).finally(detach);
  return socket;
}

function direct(url: URL, signal: AbortSignal, port = portOfUrl(url)): Promise<Socket> {
  const options = {
    host: hostOfUrl(url),
    port,
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: 30 * SECOND,
  };
  return ready(connect(options), "connect", signal);
}

async function throughHttp(proxy: URL, config: RestConfig, signal: AbortSignal): Promise<Socket> {
  const server = new URL(config.server);
  const path = `${server.hostname}:${portOfUrl(server)}`;
  const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString("base64");
  const headers = { host: path, ...(proxy.username && { "proxy-authorization": `Basic ${login}` }) };
  const plain = await direct(proxy, signal);
  // As with kubectl, the kubeconfig's CA is also trusted for the proxy.
  const ca = config.tls.ca && [config.tls.ca, ...rootCertificates].join("\n");
  const trust = { ...config.tls, ca, servername: undefined };
  const tls = { ...tlsOptions({ server: proxy.origin, tls: trust }, {}), socket: plain };
  const opened = proxy.protocol === "https:" ? await ready(connectTls(tls), "secureConnect", signal) : plain;

  const client = new Client(proxy.origin, { connect: (_, done) => queueMicrotask(() => done(null, opened)) });
  const { statusCode, socket } = await client
    .connect({ path, headers, signal })
    .finally(() => void client.destroy());
  if (statusCode === 200) return socket as Socket;
  socket.on("error", () => undefined).destroy();
  const fix = [401, 407].includes(statusCode)
    ? ". Put a user and a password that it accepts into its URL"
    : "";
  throw new Error(`the proxy answered ${statusCode}${fix}`);
}

async function throughSocks(proxy: URL, server: URL, signal: AbortSignal): Promise<Socket> {
  const socket = await direct(proxy, signal, Number(proxy.port) || 1080);
  const login = {
    username: decodeURIComponent(proxy.username),
    password: decodeURIComponent(proxy.password),
  };
  const client = new Socks5Client(socket, login).on("error", () => undefined);
  client.once("close", () => client.emit("error", new Error("the proxy has closed the connection")));
  const detach = onAbort(signal, () => socket.destroy(signal.reason as Error));
  client.handshake();
  await once(client, "authenticated");
  client.connect(hostOfUrl(server), portOfUrl(server));
  await once(client, "connected").finally(detach);
  return socket;
}

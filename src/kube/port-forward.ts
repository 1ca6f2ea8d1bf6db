/** Port-forwards to a pod through the API server, with the WebSocket protocol `v4.channel.k8s.io`. */

import { request } from "node:http";
import { Duplex, pipeline } from "node:stream";
import { isStream, type HttpResponse, type HttpRequest } from "../base/http-client.ts";
import { pathOf, withQuery, type KubeClient } from "./client.ts";
import { Pods } from "./kinds.ts";
import { keyOf, type Ref } from "./objects.ts";

/** The first byte of each message is its channel. The other channel carries the kubelet's errors. */
const DATA_CHANNEL = 0;
/** The first message on each channel starts with the port number. */
const PORT_BYTES = 2;

/** Opens one TCP connection to a pod's port. `signal` applies only to opening it. */
export async function forwardPort(
  kube: KubeClient,
  pod: Ref,
  port: number,
  signal: AbortSignal,
): Promise<Duplex> {
  const target = withQuery(pathOf(Pods, pod, "portforward"), { ports: port });
  const messages = await kube.openWebSocket(target, "v4.channel.k8s.io", signal);
  const connection = new Duplex({
    read: () => messages.resume(),
    write: (chunk: Buffer, _, done) => messages.write(Buffer.concat([Buffer.of(DATA_CHANNEL), chunk]), done),
    destroy(error, done) {
      messages.destroy();
      done(error);
    },
  });

  const started = new Set<number | undefined>();
  messages.on("data", (message: Buffer) => {
    const [channel] = message;
    const payload = message.subarray(started.has(channel) ? 1 : 1 + PORT_BYTES);
    if (message.length > 1) started.add(channel);
    if (payload.length === 0) return;
    if (channel !== DATA_CHANNEL)
      connection.destroy(
        new Error(`The port-forward to pod ${keyOf(pod)} has failed: ${payload.toString()}`),
      );
    else if (!connection.push(payload)) messages.pause();
  });
  messages.on("end", () => connection.push(null)).on("error", (error) => connection.destroy(error));
  // An error can come before the caller has added its own listener, and would crash the process.
  return connection.on("error", () => undefined);
}

/** Sends one HTTP request on a forwarded connection, and closes the connection after the response. */
export function sendOver(
  connection: Duplex,
  { method = "GET", target, headers, body, signal }: HttpRequest,
): Promise<HttpResponse> {
  return new Promise((resolve, reject) => {
    // Keep-alive stops the pod from closing first, in which case the node could drop the end of the response.
    const kept = { ...headers, connection: "keep-alive" };
    const options = { method, path: target, headers: kept, signal, createConnection: () => connection };
    const outgoing = request(options, (incoming) => {
      incoming.once("close", () => connection.destroy());
      resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, body: incoming });
    });
    outgoing.on("error", reject);
    if (isStream(body)) pipeline(body, outgoing, () => undefined);
    else outgoing.end(body);
  });
}

/** Serves the `containerLogs` route of the kubelet API, from which the API server reads pod logs. */

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import type { ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import { sendText, splitTarget } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import type { Ref } from "../../kube/objects.ts";
import type { ContainerLog, LogLine } from "./container-log.ts";
import type { ContainerProcess } from "./container.ts";
import type { NodeContext } from "./context.ts";

/** Starts the log server. It requires a client certificate. */
export async function serveLogs(
  { pki, ports }: NodeContext,
  find: (pod: Ref, container: string) => ContainerProcess | undefined,
): Promise<Server> {
  const [cert, key, ca] = await Promise.all(
    [pki.cert("node"), pki.key("node"), pki.cert("cluster-ca")].map((path) => readFile(path)),
  );
  const server = createServer({ cert, key, ca, requestCert: true, rejectUnauthorized: true });
  server.on("request", (request, response) => {
    const { path, query } = splitTarget(request.url);
    const [, api, namespace = "", name = "", containerName = ""] = path.split("/");
    if (api !== "containerLogs")
      return sendText(
        response,
        501,
        "The embedded cluster serves logs, but not exec, attach or port-forward.",
      );
    const options = new URLSearchParams(query);
    const container = find({ namespace, name }, containerName);
    const log = options.get("previous") === "true" ? container?.previousLog : container?.log;
    if (log && container?.status.containerID) return sendLog(response, log, options);
    const cause = container?.status.state?.waiting?.message ?? "";
    sendText(response, 400, `Container "${containerName}" has not run. ${cause}`);
  });
  await once(server.listen(ports.node, LOOPBACK), "listening");
  return server;
}

function sendLog(response: ServerResponse, log: ContainerLog, options: URLSearchParams): void {
  const format = ({ time, nanoseconds, text }: LogLine) =>
    `${options.get("timestamps") === "true" ? `${time.toISOString().slice(0, -1)}${String(nanoseconds).padStart(6, "0")}Z ` : ""}${text}\n`;
  const since =
    Date.parse(options.get("sinceTime") ?? "") ||
    Date.now() - Number(options.get("sinceSeconds") ?? Infinity) * SECOND;
  const recent = log.lines.filter(({ time }) => time.getTime() >= since);
  const tail = recent.slice(Math.max(0, recent.length - Number(options.get("tailLines") ?? Infinity)));

  response.writeHead(200, { "content-type": "text/plain" }).flushHeaders();
  response.write(tail.map(format).join(""));
  if (options.get("follow") !== "true") return void response.end();
  const unfollow = log.follow((line) => {
    if (!line) response.end();
    // Disconnect a client that has stopped reading, so that the buffer cannot grow without limit.
    else if (response.writableLength > 8 * MIB) response.destroy();
    else response.write(format(line));
  });
  response.once("close", unfollow);
}

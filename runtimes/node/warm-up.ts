/**
 * Warms a pod up while it waits for a function. Express and Node's `Request` take far longer to load and
 * compile than the rest of a cold start.
 */

import { once } from "node:events";
import { createServer, request as httpRequest, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { runInvocation } from "../invocation.ts";
import type { Handler } from "./exports.ts";
import { serveFunction } from "./function.ts";

export const SAMPLE_HANDLERS = {
  fission: { kind: "fission", call: ({ request }) => ({ status: 200, body: request.body as unknown }) },
  fetch: { kind: "fetch", app: { fetch: async (request) => Response.json(await request.json()) } },
} satisfies Record<string, Handler>;

/** Sends one request to the handler, through a temporary server. */
export async function warmUp(handler: Handler, host = "127.0.0.1"): Promise<void> {
  const { onRequest } = await serveFunction(handler);
  const server = createServer((request, response) =>
    runInvocation(response, () => onRequest(request, response)),
  );
  try {
    await once(server.listen({ host, port: 0 }), "listening");
    const { port } = server.address() as AddressInfo;
    const headers = { "content-type": "application/json" };
    const request = httpRequest({ host, port, method: "POST", headers, agent: false }).end("{}");
    const [response] = (await once(request, "response")) as [IncomingMessage];
    await once(response.resume(), "end");
  } finally {
    server.close();
  }
}

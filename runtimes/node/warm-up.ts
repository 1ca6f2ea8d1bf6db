/**
 * Warms a pod up while it waits for a function. Express and Node's `Request` take far longer to load and
 * compile than the rest of a cold start.
 */

import { once } from "node:events";
import { createServer, request as httpRequest, type IncomingMessage, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { fileURLToPath } from "node:url";
import { IS_BUILT_IN, runInvocation } from "../invocation.ts";
import type { Handler } from "./exports.ts";
import { serveFunction } from "./function.ts";
import { loadFunction } from "./load.ts";

const FISSION: Handler = {
  kind: "fission",
  call: ({ request }) => ({ status: 200, body: request.body as unknown }),
};
const FETCH: Handler = {
  kind: "fetch",
  app: { fetch: async (request) => Response.json(await request.text()) },
};

/** The runtime rejects this path, so the request never loads a function. */
const LOAD_REQUEST = JSON.stringify({ filepath: "/outside" });

/** Sends requests to the runtime's own listener, and to each kind of handler, or only to `kinds`. */
export async function warmUp(
  runtimeListener: RequestListener,
  host = "127.0.0.1",
  kinds?: string[],
): Promise<void> {
  await sendRequests(runtimeListener, host);
  await loadFunction(fileURLToPath(new URL("node-runtime-sample.cjs", import.meta.url)), "");
  for (const handler of IS_BUILT_IN ? [FISSION, FETCH] : [FISSION]) {
    if (kinds && !kinds.includes(handler.kind)) continue;
    const { onRequest } = await serveFunction(handler);
    await sendRequests(
      (request, response) => runInvocation(response, () => onRequest(request, response)),
      host,
    );
  }
}

async function sendRequests(listener: RequestListener, host: string): Promise<void> {
  const server = createServer(listener);
  try {
    await once(server.listen({ host, port: 0 }), "listening");
    const { port } = server.address() as AddressInfo;
    const headers = { "content-type": "application/json" };
    for (const method of ["POST", "GET"]) {
      const request = httpRequest({
        host,
        port,
        method,
        path: "/v2/specialize",
        headers,
        agent: false,
      }).end(method === "POST" ? LOAD_REQUEST : undefined);
      const [response] = (await once(request, "response")) as [IncomingMessage];
      await once(response.resume(), "end");
    }
  } finally {
    server.close();
  }
}

/** Serves the console's page, and the API that the page calls. The API uses the user's own kubeconfig. */

import { readFile } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { isRecord, parseJson } from "../../base/data.ts";
import { bodyOf, HttpError, listen, routes, sendJson, type Handler } from "../../base/http-server.ts";
import { silentLogger } from "../../base/log.ts";
import { KIB, MIB, readLimited } from "../../base/streams.ts";
import { onAbort } from "../../base/time.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import { packaged } from "../../local/paths.ts";
import { formatError } from "../framework/format-error.ts";
import type { Connection } from "../framework/context.ts";
import { apiHandlers } from "./api.ts";
import { ConsoleAuth } from "./auth.ts";

export interface ConsoleOptions {
  port?: number;
  signal: AbortSignal;
  /**
   * Called with the link that opens the console: at the start, and each time that the previous link is used.
   */
  onLink: (url: string) => void | Promise<void>;
}

const PAGE = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Cladding</title>
<link rel="icon" href="data:,">
<script type="module" src="/page.js"></script>
<noscript>The console needs JavaScript.</noscript>
`;

const HEADERS = new Map([
  [
    "content-security-policy",
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  ],
  ["cache-control", "no-store"],
  ["referrer-policy", "no-referrer"],
  ["x-content-type-options", "nosniff"],
]);

export async function startConsole(connection: Connection, { port = 0, signal, onLink }: ConsoleOptions) {
  const auth = new ConsoleAuth();
  const script = await readFile(packaged("dist/console-page.js"));
  const file =
    (type: string, content: string | Buffer): Handler =>
    (_, response) =>
      void response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(content);
  const publishLink = () => onLink(`http://${LOOPBACK}:${listener.port}/#token=${auth.token}`);

  const apiRoutes = Object.entries(apiHandlers(connection, signal)).map(
    ([name, handler]): [string, Handler] => [
      `POST /api/${name}`,
      async (request, response) => {
        auth.authenticate(request.headers.authorization);
        const field = await fieldsOf(request, MIB);
        try {
          sendJson(response, 200, await handler(field));
        } catch (error) {
          throw new HttpError(422, formatError(error));
        }
      },
    ],
  );
  const dispatch = routes({
    "GET /": file("text/html", PAGE),
    "GET /page.js": file("text/javascript", script),
    async "POST /session"(request, response) {
      const key = auth.redeem((await fieldsOf(request, KIB))("token"));
      await publishLink();
      sendJson(response, 200, key);
    },
    ...Object.fromEntries(apiRoutes),
  });

  const handle = (request: IncomingMessage, response: ServerResponse) =>
    dispatch(request, response.setHeaders(HEADERS));
  const listener = await listen({ host: LOOPBACK, port }, handle, silentLogger);
  onAbort(signal, () => void listener.close(0));
  await publishLink();
}

async function fieldsOf(request: IncomingMessage, limit: number): Promise<(name: string) => string> {
  const body = parseJson(await readLimited(bodyOf(request), limit));
  if (!isRecord(body)) throw new HttpError(400, "The body must be a JSON object.");
  return (name) => (typeof body[name] === "string" ? body[name] : "");
}

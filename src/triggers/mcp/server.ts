/**
 * Serves MCP over stateless Streamable HTTP. Each request gets its own server object, which has only the
 * caller's tools.
 */

import type { IncomingMessage, ServerResponse } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import {
  CallToolRequestSchema,
  ErrorCode,
  ListToolsRequestSchema,
  McpError,
} from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { scopeOfToken, type TokenKeys, type ToolScope } from "../../auth/mcp-tokens.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import {
  sendOk,
  bodyOf,
  clientAbortSignal,
  HttpError,
  routes,
  type Handler,
} from "../../base/http-server.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { onAbort } from "../../base/time.ts";
import { VERSION } from "../../base/version.ts";
import type { ToolCaller } from "./tool-call.ts";
import { nameWithTenant, type ToolRegistry } from "./tool-registry.ts";

interface Tools {
  registry: ToolRegistry;
  call: ToolCaller;
}

const MAX_REQUEST_BYTES = MIB;

/** Shared, because each request's server would otherwise build its own validator. */
const jsonSchemaValidator = new AjvJsonSchemaValidator();

export function mcpHandler(tools: Tools, access: TokenKeys | "open"): Handler {
  return routes({
    "GET /healthz": sendOk,
    async "POST /mcp"(request, response) {
      const scope = access === "open" ? rejectBrowsers(request) : await authenticate(response, access);
      const message = parseJson(await readLimited(bodyOf(request), MAX_REQUEST_BYTES));
      if (!isRecord(message)) throw new HttpError(400, "Send one JSON-RPC message, and not a batch.");

      const signal = clientAbortSignal(response);
      const server = serverFor(scope, tools, signal);
      const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
      await server.connect(transport);
      onAbort(signal, () => void server.close());
      await transport.handleRequest(request, response, message);
    },
  });
}

/**
 * Returns the scope of an unauthenticated request. Browsers are rejected, because a web page could use DNS
 * rebinding to reach a forwarded port.
 */
function rejectBrowsers({ headers }: IncomingMessage): ToolScope {
  if (headers.origin) throw new HttpError(403, "Without authentication, web pages may not call tools.");
  return "all";
}

async function authenticate(response: ServerResponse, keys: TokenKeys): Promise<ToolScope> {
  const token = /^Bearer +(\S+)$/i.exec(response.req.headers.authorization ?? "")?.[1];
  try {
    if (token) return await scopeOfToken(token, keys);
    throw new HttpError(401, 'Send "Authorization: Bearer" with a token from "clad token create --mcp".');
  } catch (error) {
    response.setHeader("www-authenticate", token ? 'Bearer error="invalid_token"' : "Bearer");
    throw error;
  }
}

function serverFor(scope: ToolScope, { registry, call }: Tools, signal: AbortSignal): Server {
  const server = new Server(
    { name: "cladding", version: VERSION },
    { capabilities: { tools: {} }, jsonSchemaValidator },
  );
  server.setRequestHandler(ListToolsRequestSchema, () => ({
    tools: registry.list(scope).map(({ fn: _, ...tool }) => tool),
  }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    const found = registry.find(scope, params.name);
    const [tool] = found;
    if (!tool) throw new McpError(ErrorCode.InvalidParams, `There is no tool ${params.name}.`);
    if (found.length > 1)
      throw new McpError(
        ErrorCode.InvalidParams,
        `Several tenants have a tool of this name. Call ${found.map(nameWithTenant).join(" or ")}.`,
      );
    return call(tool.fn, params.arguments ?? {}, signal);
  });
  return server;
}

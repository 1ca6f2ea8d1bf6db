/** The `clad token create` command, which prints a bearer token for the router or for MCP tools. */

import { text as readText } from "node:stream/consumers";
import { isRecord, parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { MINUTE, SECOND, withDeadline } from "../../base/time.ts";
import { action, duration, text, toggle, type Group } from "../framework/flags.ts";
import { connectToRouter, tenantSigner } from "../client/discovery.ts";
import type { Session } from "../framework/context.ts";
import { print } from "../output/terminal.ts";

const HINTS: Record<number, string> = {
  401: "Check the username, the password and --authuri.",
  403: "If you cannot reach the router through the API server, set FISSION_ROUTER_URL to its address.",
  404: "Authentication is off, or the router has another login path. Give that path with --authuri.",
};

const create = action({
  names: ["create"],
  summary: "print a bearer token for the router, or for a tenant's MCP tools",
  flags: {
    username: text("the username for the router"),
    password: text("the password for the router, or - to read it from standard input"),
    authuri: text("the router's login path (default /auth/login)"),
    mcp: toggle("create a token for this tenant's MCP tools instead, signed with the tenant's key"),
    lifetime: duration("with --mcp: how long the token is valid (default 24h)"),
  },
  async run({ username, authuri, mcp, lifetime, ...flags }, session) {
    if (mcp && (username ?? flags.password ?? authuri) !== undefined)
      throw new UserError("--mcp needs no login. Leave out --username, --password and --authuri.");
    if (mcp) return print(await mcpToken(session, lifetime ?? 24 * 60 * MINUTE));
    if (lifetime !== undefined)
      throw new UserError("--lifetime can be used only with --mcp. The router sets its own lifetime.");
    const missing = [...(username ? [] : ["--username"]), ...(flags.password ? [] : ["--password"])];
    if (missing.length > 0) throw new UserError(`Give ${missing.join(" and ")}. See --help.`);
    const password =
      flags.password === "-" ? (await readText(process.stdin)).replace(/\r?\n$/, "") : flags.password;
    const target = (authuri || process.env.FISSION_AUTH_URI || "/auth/login").replace(/^\/?/, "/");
    const router = await connectToRouter(session);
    await withDeadline(30 * SECOND, undefined, async (signal) => {
      const headers = { "content-type": "application/json" };
      const body = JSON.stringify({ username, password });
      const response = await router({ method: "POST", target, headers, body, signal });
      const grant = parseJson(await textOf(response));
      if (response.status === 201 && isRecord(grant) && typeof grant.accesstoken === "string")
        return print(grant.accesstoken);
      throw new UserError(
        `${target} answered ${response.status}, and gave no token. ${HINTS[response.status] ?? ""}`.trim(),
      );
    });
  },
});

async function mcpToken(session: Session, lifetimeMs: number): Promise<string> {
  const expires = new Date(Date.now() + lifetimeMs);
  if (lifetimeMs < SECOND || Number.isNaN(expires.getTime()))
    throw new UserError("Give a --lifetime such as 1s, 30m or 720h.");
  const connection = await session.connect();
  const { namespace } = connection;
  const { key } = await tenantSigner(connection);
  if (key) return (await import("../../auth/mcp-tokens.ts")).tenantToken(namespace, key, expires);
  throw new UserError(
    `${namespace} has no key: it is not a tenant, or internal authentication is off. Name a tenant with -n.`,
  );
}

export const tokenCommands: Group = {
  names: ["token"],
  summary: "create tokens for the router and for MCP tools",
  actions: [create],
};

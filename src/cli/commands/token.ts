import { tenantToken } from "../../auth/mcp-tokens.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { readLimited } from "../../base/streams.ts";
import { MINUTE, SECOND, withDeadline } from "../../base/time.ts";
import { action, duration, text, toggle, type Group } from "../framework/flags.ts";
import { reachRouter, tenantSigner } from "../client/discovery.ts";
import type { Session } from "../framework/context.ts";
import { print } from "../output/terminal.ts";

const ADVICE: Record<number, string> = {
  401: "Check the username, the password and --authuri.",
  403: "If you may not reach the router through the API server, name its address in FISSION_ROUTER_URL.",
  404: "Authentication is off, or its path is another: give that with --authuri.",
};

const create = action({
  names: ["create"],
  summary: "print a token for Authorization: Bearer, for the router or for a tenant's MCP tools",
  flags: {
    username: text("the router's user"),
    password: text("its password, or - to read it from standard input"),
    authuri: text("the login path (default /auth/login)"),
    mcp: toggle("for the MCP tools of this namespace instead, signed with its own key"),
    lifetime: duration("with --mcp: how long it lasts (default 24h)"),
  },
  async run({ username, authuri, mcp, lifetime, ...flags }, session) {
    if (mcp && (username ?? flags.password ?? authuri) !== undefined)
      throw new UserError("--mcp takes no login. Leave out --username, --password and --authuri.");
    if (mcp) return print(await mcpToken(session, lifetime ?? 24 * 60 * MINUTE));
    if (lifetime !== undefined) throw new UserError("--lifetime goes with --mcp. The router sets its own.");
    const missing = [...(username ? [] : ["--username"]), ...(flags.password ? [] : ["--password"])];
    if (missing.length > 0) throw new UserError(`Give ${missing.join(" and ")}. See --help.`);
    const password =
      flags.password === "-"
        ? (await readLimited(process.stdin)).toString().replace(/\r?\n$/, "")
        : flags.password;
    const target = (authuri || process.env.FISSION_AUTH_URI || "/auth/login").replace(/^\/?/, "/");
    const router = await reachRouter(session);
    await withDeadline(30 * SECOND, undefined, async (signal) => {
      const headers = { "content-type": "application/json" };
      const body = JSON.stringify({ username, password });
      const answer = await router({ method: "POST", target, headers, body, signal });
      const grant = parseJson(await textOf(answer));
      if (answer.status === 201 && isRecord(grant) && typeof grant.accesstoken === "string")
        return print(grant.accesstoken);
      throw new UserError(
        `${target} answered ${answer.status}, and gave no token. ${ADVICE[answer.status] ?? ""}`.trim(),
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
  if (key) return tenantToken(namespace, key, expires);
  throw new UserError(
    `${namespace} has no key: it is not a tenant, or internal authentication is off. Name a tenant with -n.`,
  );
}

export const tokenCommands: Group = {
  names: ["token"],
  summary: "tokens for the router and for MCP tools",
  actions: [create],
};

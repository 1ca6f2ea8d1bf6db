import { isRecord, parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { readAll } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { action, required, text, type Group } from "../support/flags.ts";
import { reachRouter } from "../support/install.ts";
import { print } from "../support/output.ts";

const ADVICE: Record<number, string> = {
  401: "Check the username, the password and --authuri.",
  403: "If you may not reach the router through the API server, name its address in FISSION_ROUTER_URL.",
  404: "Authentication is off, or its path is another: give that with --authuri.",
};

const create = action({
  names: ["create"],
  summary: "sign in to the router, and print a token for Authorization: Bearer",
  flags: {
    username: required(text("the router's user")),
    password: required(text("its password, or - to read it from standard input")),
    authuri: text("the login path (default /auth/login)"),
  },
  async run({ username, authuri, ...flags }, session) {
    const password =
      flags.password === "-"
        ? (await readAll(process.stdin)).toString().replace(/\r?\n$/, "")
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

export const tokenCommands: Group = {
  names: ["token"],
  summary: "tokens for a router that has authentication on",
  actions: [create],
};

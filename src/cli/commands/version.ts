/** The `clad version` command, which prints the versions of the client and the server. */

import { isRecord, parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { SECOND, whenAborted, withDeadline } from "../../base/time.ts";
import { VERSION } from "../../base/version.ts";
import { bearer } from "../../kube/rest-config.ts";
import { formatError } from "../framework/format-error.ts";
import { action, toggle } from "../framework/flags.ts";
import { connectToRouter } from "../client/discovery.ts";
import { OUTPUT, printData } from "../output/printers.ts";
import type { Session } from "../framework/context.ts";
import { warnOnce, print } from "../output/terminal.ts";

async function serverVersion(session: Session, signal: AbortSignal): Promise<string> {
  const router = await connectToRouter(session);
  const response = await router({
    target: "/_version",
    headers: bearer(process.env.FISSION_AUTH_TOKEN),
    signal,
  });
  const body = parseJson(await textOf(response));
  if (isRecord(body) && isRecord(body.Build) && typeof body.Build.Version === "string")
    return body.Build.Version;
  const fix = response.status === 401 ? "FISSION_ROUTER_URL and FISSION_AUTH_TOKEN" : "FISSION_ROUTER_URL";
  throw new UserError(`The router answered ${response.status}. Set ${fix}.`);
}

async function serverVersionInTime(session: Session) {
  if (!process.env.FISSION_ROUTER_URL) await (await session.connect()).kube.signIn();
  return withDeadline(10 * SECOND, undefined, (signal) =>
    Promise.race([serverVersion(session, signal), whenAborted(signal).then(() => signal.throwIfAborted())]),
  );
}

export const version = action({
  names: ["version"],
  summary: "print the version of clad, and of Cladding in the cluster",
  flags: {
    "client-only": toggle("print only the version of clad, without contacting the cluster"),
    ...OUTPUT,
  },
  async run(flags, session) {
    const client = `v${VERSION}`;
    const server = flags["client-only"]
      ? undefined
      : await serverVersionInTime(session).catch((error: unknown) =>
          warnOnce(`The server's version is unknown: ${formatError(error)}`),
        );
    if (await printData({ client, server }, flags.output)) return;
    print(`clad ${client}${server ? `\nserver ${server}` : ""}`);
  },
});

/** Defines `clad console`. */

import { FissionTenants, Functions } from "../../api/kinds.ts";
import { UserError } from "../../base/errors.ts";
import { terminationSignal, whenAborted } from "../../base/time.ts";
import { ignoreStatus, pathOf, withQuery } from "../../kube/client.ts";
import type { Kind } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { action, port } from "../framework/flags.ts";
import { warnOnce, print } from "../output/terminal.ts";
import { requireTenant } from "../resources/crud.ts";

export const consoleCommand = action({
  names: ["console"],
  summary: "serve a web console on localhost, with the permissions of your kubeconfig",
  flags: { port: port("the port to listen on (default: any free port)") },
  async run(flags, session) {
    const connection = await session.connect();
    await requireSomethingToShow(connection);
    const { startConsole } = await import("../console/server.ts");
    const signal = terminationSignal();
    warnOnce(
      "Each link works for one browser. A new link is printed when one is used. Press Ctrl-C to stop.",
    );
    await startConsole(connection, { port: flags.port, signal, onLink: print });
    await whenAborted(signal);
  },
});

/** This makes a wrong kubeconfig fail in the terminal, and not on the page. */
async function requireSomethingToShow(connection: Connection): Promise<void> {
  const { kube, namespace } = connection;
  const mayList = (kind: Kind, scope: { namespace?: string } = {}) =>
    kube.json({ target: withQuery(pathOf(kind, scope), { limit: 1 }) }).catch(ignoreStatus(403));
  if (await mayList(FissionTenants)) return;
  if (await mayList(Functions, { namespace })) return requireTenant(connection);
  throw new UserError(
    `You may list neither the tenants nor the functions in the namespace ${namespace}. Name your tenant with -n.`,
  );
}

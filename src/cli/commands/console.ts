/** Defines `clad console`. */

import { terminationSignal, whenAborted } from "../../base/time.ts";
import { action, port } from "../framework/flags.ts";
import { warnOnce, print } from "../output/terminal.ts";

export const consoleCommand = action({
  names: ["console"],
  summary: "serve a web console on localhost, with the permissions of your kubeconfig",
  flags: { port: port("the port to listen on (default: any free port)") },
  async run(flags, session) {
    const connection = await session.connect();
    // Make one request now, so that a wrong kubeconfig fails here and not on the page.
    await connection.kube.json({ target: "/apis/fission.io/v1" });
    const { startConsole } = await import("../console/server.ts");
    const signal = terminationSignal();
    warnOnce(
      "Each link works for one browser. A new link is printed when one is used. Press Ctrl-C to stop.",
    );
    await startConsole(connection, { port: flags.port, signal, onLink: print });
    await whenAborted(signal);
  },
});

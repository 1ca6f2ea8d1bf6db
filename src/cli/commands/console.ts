/** Defines `clad console`. */

import { terminationSignal, whenAborted } from "../../base/time.ts";
import { action, port } from "../framework/flags.ts";
import { note, print } from "../output/terminal.ts";

export const consoleCommand = action({
  names: ["console"],
  summary: "serve a web page on loopback that shows what your kubeconfig may see",
  flags: { port: port("the port to serve it on (default: a free one)") },
  async run(flags, session) {
    const connection = await session.connect();
    // Make one request now, so that a wrong kubeconfig fails here and not on the page.
    await connection.kube.json({ target: "/apis/fission.io/v1" });
    const { startConsole } = await import("../console/server.ts");
    const signal = terminationSignal();
    note(
      "Each link opens the console in one browser, and a new one follows when it is used. Stop with Ctrl-C.",
    );
    await startConsole(connection, { port: flags.port, signal, onLink: print });
    await whenAborted(signal);
  },
});

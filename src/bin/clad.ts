/** The entry point of the `clad` command. */

import { runCommand } from "../cli/program.ts";
import { launch } from "./launch.ts";

void runCommand(process.argv.slice(2), {
  serve: launch,
  prepareCluster: async () => (await import("./prepare-cluster.ts")).prepareCluster(),
});

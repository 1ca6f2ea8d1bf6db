/**
 * The entry point of `clad` in Cladding's image. It starts components without loading the CLI, whose code
 * would otherwise stay in their memory. It passes all other commands to the CLI.
 */

import { createRequire } from "node:module";
import { FORWARDER_COMMAND } from "../api/forwarder.ts";
import { COMPONENTS, STANDBY_FLAG } from "../api/names.ts";
import { CAPABILITY_FLAGS } from "../api/route-auth.ts";
import { PROBE_COMMAND } from "../cli/audit/probe-request.ts";
import { launch } from "./launch.ts";

const command = process.argv.slice(2).join(" ");
const component = COMPONENTS.find((name) =>
  ["", STANDBY_FLAG, CAPABILITY_FLAGS[name] ?? ""].some((flag) => command === `serve ${name} ${flag}`.trim()),
);
if (component) void launch(component);
else if (command === PROBE_COMMAND)
  void import("../cli/audit/probe-program.ts").then(({ runNetworkProbe }) => runNetworkProbe());
else if (command === "snapshot-store")
  void import("../statestore/snapshot-command.ts").then(({ requestSnapshots }) => requestSnapshots());
else if (command === FORWARDER_COMMAND)
  void import("./forwarder.ts").then(({ runForwarder }) => runForwarder());
else createRequire(import.meta.url)("./cli.cjs");

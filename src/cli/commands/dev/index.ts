/** Defines `clad dev`. Its code is imported on demand, because it loads the spec schemas. */

import { action } from "../../framework/flags.ts";
import { FLAGS } from "./flags.ts";

export const dev = action({
  names: ["dev"],
  summary: "deploy a function or the specs, deploy again on every save, and show the logs",
  flags: FLAGS,
  run: async (flags, session) => (await import("./run.ts")).runDev(flags, session),
});

/** The `clad keys` group. */

import type { Group } from "../../framework/flags.ts";
import { rotate } from "./rotate.ts";
import { status } from "./status.ts";

export const keyCommands: Group = {
  names: ["keys"],
  summary: "inspect and rotate the keys that sign internal requests",
  actions: [status, rotate],
};

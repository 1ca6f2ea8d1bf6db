import type { Group } from "../../framework/flags.ts";
import { rotate } from "./rotate.ts";
import { status } from "./status.ts";

export const keyCommands: Group = {
  names: ["keys"],
  summary: "see and rotate the keys that sign internal calls",
  actions: [status, rotate],
};

import type { Group } from "../support/flags.ts";
import { rotate } from "./keys-rotate.ts";
import { status } from "./keys-status.ts";

export const keyCommands: Group = {
  names: ["keys"],
  summary: "see and rotate the keys that sign internal calls",
  actions: [status, rotate],
};

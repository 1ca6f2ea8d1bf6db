import type { Group } from "../support/flags.ts";
import { check } from "./upgrade-check.ts";
import { cycle } from "./upgrade-cycle.ts";
import { finish } from "./upgrade-finish.ts";
import { rollback } from "./upgrade-rollback.ts";
import { status } from "./upgrade-status.ts";

export const upgradeCommands: Group = {
  names: ["upgrade"],
  summary: "take over from Fission, and replace pods that an upgrade has left running",
  actions: [check, status, cycle, finish, rollback],
};

/** Defines the command group `clad upgrade`. The logic of `check`, `finish` and `rollback` is in `takeover/steps/`. */

import type { Group } from "../../framework/flags.ts";
import { check } from "./check.ts";
import { cycle } from "./cycle.ts";
import { finish } from "./finish.ts";
import { rollback } from "./rollback.ts";
import { status } from "./status.ts";

export const upgradeCommands: Group = {
  names: ["upgrade"],
  summary: "take over from Fission, and replace function pods that are outdated after an upgrade",
  actions: [check, status, cycle, finish, rollback],
};

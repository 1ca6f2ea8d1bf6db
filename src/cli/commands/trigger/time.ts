/** The `clad timetrigger` commands, which manage TimeTriggers. */

import { parseSchedule } from "../../../api/cron/schedule.ts";
import { referencedName } from "../../../api/function-target.ts";
import { TimeTriggers, type TimeTrigger } from "../../../api/kinds.ts";
import { HTTP_METHODS } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { findCondition, timestamp } from "../../../kube/conditions.ts";
import { action, integer, oneOf, required, text, type Group } from "../../framework/flags.ts";
import { assignGiven, NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { updateAndWait } from "../../resources/crud.ts";
import { type Listing } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { createTrigger, CREATION, NAMESPACE_ALIASES } from "./shared.ts";
import { PIN, referenceFrom } from "./function-reference.ts";
import { standardActions } from "../../resources/generic-commands.ts";
import { invocationMode } from "../function/async-flags.ts";

const SETTINGS = {
  function: text("the function to call"),
  ...PIN,
  cron: text(
    'the schedule: a cron expression such as "30 9 * * mon-fri" (a sixth field at the start is seconds), "@daily" or "@every 90s"; a prefix such as "TZ=Europe/Berlin" sets the time zone',
  ),
  method: oneOf(HTTP_METHODS, "the HTTP method of the call (default POST)"),
  subpath: text("the request path that the function receives (default /)"),
  ...invocationMode(
    "async queues each tick, with the function's retries, destinations and dead letters (default sync)",
  ),
};

const MAX_ROUNDS = 1000;

function nextTick({ metadata, spec }: TimeTrigger): string | undefined {
  try {
    return timestamp(
      new Date(parseSchedule(spec.cron, Date.parse(metadata?.creationTimestamp ?? ""))(Date.now())),
    );
  } catch {
    // The schedule is invalid, and the trigger's Ready condition explains why.
    return undefined;
  }
}

const TIMERS: Listing<TimeTrigger> = {
  kind: TimeTriggers,
  columns: {
    CRON: ({ spec }) => spec.cron,
    FUNCTION: ({ spec }) => referencedName(spec.functionref),
    NEXT: nextTick,
    "LAST CALL": (trigger) => findCondition(trigger, "Delivered")?.reason,
  },
  wide: { METHOD: ({ spec }) => spec.method, SUBPATH: ({ spec }) => spec.subpath },
};

const create = action({
  names: ["create"],
  summary: "call a function on a schedule",
  flags: { ...CREATION, ...SETTINGS, function: required(SETTINGS.function), cron: required(SETTINGS.cron) },
  run(flags, session) {
    const { cron, method, subpath } = flags;
    parseSchedule(cron);
    return createTrigger(TimeTriggers, flags, session, () => ({
      cron,
      functionref: referenceFrom(flags),
      method,
      subpath,
      invocationMode: flags["invocation-mode"],
    }));
  },
});

const update = action({
  names: ["update"],
  summary: "change a time trigger",
  flags: { ...NAME, ...SETTINGS, ...NO_WAIT },
  run(flags, session) {
    const { cron, method, subpath } = flags;
    if (cron !== undefined) parseSchedule(cron);
    return updateAndWait(TimeTriggers, flags, session, {
      edit: ({ spec }) =>
        assignGiven(spec, {
          cron,
          method,
          subpath,
          invocationMode: flags["invocation-mode"],
          functionref: referenceFrom(flags, spec.functionref),
        }),
    });
  },
});

const showSchedule = action({
  names: ["showschedule", "show"],
  summary: "print the next times at which a schedule fires",
  flags: { cron: required(SETTINGS.cron), round: integer("the number of times to print (default 1)") },
  run({ cron, round = 1 }) {
    if (round > MAX_ROUNDS) throw new UserError(`Give --round ${MAX_ROUNDS} or less.`);
    const schedule = parseSchedule(cron);
    for (let i = 0, tick = Date.now(); i < round; i++) print(timestamp(new Date((tick = schedule(tick)))));
    return Promise.resolve();
  },
});

export const timeTriggerCommands: Group = {
  names: ["timetrigger", "tt", "timer"],
  summary: "manage time triggers, which call a function on a schedule",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, update, ...standardActions(TIMERS, "time trigger"), showSchedule],
};

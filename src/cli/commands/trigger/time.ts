import { parseSchedule } from "../../../api/cron/schedule.ts";
import { TimeTriggers, type TimeTrigger } from "../../../api/kinds.ts";
import { HTTP_METHODS } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { findCondition, timestamp } from "../../../kube/conditions.ts";
import { action, integer, oneOf, required, text, type Group } from "../../framework/flags.ts";
import { assignGiven, NAME, NO_WAIT } from "../../resources/crud.ts";
import { type Listing } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import {
  createTrigger,
  CREATION,
  NAMESPACE_ALIASES,
  plainActions,
  referenceTo,
  updateTrigger,
} from "./shared.ts";

const SETTINGS = {
  function: text("the function to call"),
  cron: text(
    'when: "30 9 * * mon-fri", with seconds first, "@daily" or "@every 90s"; "TZ=Europe/Berlin" may go before it',
  ),
  method: oneOf(HTTP_METHODS, "the method to call it with (default POST)"),
  subpath: text("the path to call it with (default /)"),
};

const MOST_ROUNDS = 1000;

function nextTick({ metadata, spec }: TimeTrigger): string | undefined {
  try {
    return timestamp(
      new Date(parseSchedule(spec.cron, Date.parse(metadata?.creationTimestamp ?? ""))(Date.now())),
    );
  } catch {
    // Its condition says what is wrong.
    return undefined;
  }
}

const TIMERS: Listing<TimeTrigger> = {
  kind: TimeTriggers,
  columns: {
    CRON: ({ spec }) => spec.cron,
    FUNCTION: ({ spec }) => spec.functionref.name,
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
      functionref: referenceTo(flags.function),
      method,
      subpath,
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
    const functionref = flags.function ? referenceTo(flags.function) : undefined;
    return updateTrigger(TimeTriggers, flags, session, (spec) =>
      assignGiven(spec, { cron, method, subpath, functionref }),
    );
  },
});

const showSchedule = action({
  names: ["showschedule", "show"],
  summary: "print the next times of a schedule",
  flags: { cron: required(SETTINGS.cron), round: integer("how many (default 1)") },
  run({ cron, round = 1 }) {
    if (round > MOST_ROUNDS) throw new UserError(`Give --round ${MOST_ROUNDS} or less.`);
    const schedule = parseSchedule(cron);
    for (let i = 0, tick = Date.now(); i < round; i++) print(timestamp(new Date((tick = schedule(tick)))));
    return Promise.resolve();
  },
});

export const timeTriggerCommands: Group = {
  names: ["timetrigger", "tt", "timer"],
  summary: "call functions on a schedule",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, update, ...plainActions(TIMERS), showSchedule],
};

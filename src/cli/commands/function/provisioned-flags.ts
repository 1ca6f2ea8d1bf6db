/** Defines the flags for provisioned concurrency, and applies them to the spec of a Function or an alias. */

import { executorTypeOf } from "../../../api/defaults.ts";
import type { Fn } from "../../../api/kinds.ts";
import {
  parseWindow,
  type ProvisionedConcurrency,
  type ProvisionedWindow,
} from "../../../api/provisioned-windows.ts";
import { messageOf, UserError } from "../../../base/errors.ts";
import { integer, repeated, text, type Values } from "../../framework/flags.ts";

const EXAMPLE = "name=day;start=CRON_TZ=Europe/Berlin 0 8 * * 1-5;duration=10h;target=5";
const KEYS = ["name", "start", "duration", "target"];
const MAX_WINDOWS = 32;

export const PROVISIONED = {
  "provisioned-concurrency": integer(
    "the number of pods that are kept loaded before any request, for poolmgr; 0 removes them and their schedules",
  ),
  "provisioned-schedule": repeated(
    text(
      "a time with another number of pods, as 'name=NAME;start=CRON;duration=8h;target=PODS'; an update replaces all schedules, and '' removes them",
    ),
  ),
};

/**
 * Applies the flags to `spec`. `fn` is the Function that the pods would run, with its other flags applied
 * already. For an alias it may be left out, and the alias's condition then reports a wrong executor type.
 */
export function applyProvisioned(
  spec: { provisionedConcurrency?: ProvisionedConcurrency },
  flags: Partial<Values<typeof PROVISIONED>>,
  fn?: Fn,
): void {
  const { "provisioned-concurrency": given, "provisioned-schedule": schedules } = flags;
  if (given === undefined && schedules === undefined) return;
  const target = given ?? spec.provisionedConcurrency?.target;
  const windows = schedules && parseSchedules(schedules);
  if (!target) {
    if (windows?.length)
      throw new UserError(
        "--provisioned-schedule needs a --provisioned-concurrency of 1 or more, which applies outside the schedules. For no pods at some times, add a schedule with target=0.",
      );
    delete spec.provisionedConcurrency;
    return;
  }
  if (fn && executorTypeOf(fn) !== "poolmgr")
    throw new UserError(
      `provisionedConcurrency is only supported with executortype poolmgr. To keep pods of a ${executorTypeOf(fn)} function, use --minscale.`,
    );
  const kept = windows ?? spec.provisionedConcurrency?.windows;
  spec.provisionedConcurrency = { target, ...(kept?.length ? { windows: kept } : {}) };
}

function parseSchedules(schedules: string[]): ProvisionedWindow[] {
  const windows = schedules
    .filter((schedule) => schedule.trim())
    .map((schedule) => {
      try {
        return parseScheduleFlag(schedule);
      } catch (error) {
        throw new UserError(`--provisioned-schedule '${schedule}': ${messageOf(error)}`);
      }
    });
  if (windows.length > MAX_WINDOWS)
    throw new UserError(`Give --provisioned-schedule at most ${MAX_WINDOWS} times.`);
  const twice = windows.find(({ name }, i) => windows.findIndex((other) => other.name === name) < i);
  if (twice) throw new UserError(`Two schedules have the name "${twice.name}". Give each its own name.`);
  return windows;
}

function parseScheduleFlag(schedule: string): ProvisionedWindow {
  const malformed = (problem: string) => new UserError(`${problem} Write it in quotes, like '${EXAMPLE}'.`);
  const fields = new Map<string, string>();
  for (const part of schedule.split(";").filter((each) => each.trim())) {
    const [before = "", ...after] = part.split("=");
    const key = before.trim();
    if (!KEYS.includes(key)) throw malformed(`"${key}" is not one of ${KEYS.join(", ")}.`);
    if (fields.has(key)) throw malformed(`It has "${key}" twice.`);
    fields.set(key, after.join("=").trim());
  }
  const missing = KEYS.filter((key) => !fields.get(key));
  if (missing.length > 0) throw malformed(`It has no ${missing.join(", ")}.`);

  const [name = "", start = "", duration = "", target = ""] = KEYS.map((key) => fields.get(key));
  if (name.length > 63) throw new UserError("The name is too long. Use at most 63 characters.");
  if (!/^\d{1,9}$/.test(target))
    throw new UserError(`"${target}" is not a valid target. Give a whole number of pods, 0 or more.`);
  parseWindow({ start, duration });
  return { name, start, duration, target: Number(target) };
}

/**
 * Parses a TimeTrigger's `cron`, in the dialect that Fission accepts. The library croner is not used, because
 * it fails this module's tests of daylight saving time.
 */

import { parseDuration } from "../../base/duration.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, SECOND, wholeSecond } from "../../base/time.ts";
import { firstMatch, parseFields, type CronFields } from "./fields.ts";
import { findTransition, timeZoneNamed, type TimeZone } from "./zone.ts";

/** Returns the first tick after a time. Both are in milliseconds since 1970, and a tick is a whole second. */
export type Schedule = (after: number) => number;

const SHORTHANDS = new Map([
  ["@yearly", "0 0 1 1 *"],
  ["@annually", "0 0 1 1 *"],
  ["@monthly", "0 0 1 * *"],
  ["@weekly", "0 0 * * 0"],
  ["@daily", "0 0 * * *"],
  ["@midnight", "0 0 * * *"],
  ["@hourly", "0 * * * *"],
]);

const DAY = 24 * 60 * MINUTE;

/** No time zone changes its offset twice within this time, or by this much. */
const MIN_TRANSITION_GAP_MS = 3 * DAY;

/**
 * Returns the schedule for `cron`. It is in UTC unless `cron` names a time zone, and `@every` counts from
 * `origin`. Throws a `UserError` if `cron` is invalid.
 */
export function parseSchedule(cron: string, origin = Date.now()): Schedule {
  const words = cron.split(/\s+/).filter(Boolean);
  const zoneName = /^(?:CRON_)?TZ=(.*)$/.exec(words[0] ?? "")?.[1];
  const zone = timeZoneNamed(!zoneName || zoneName === "Local" ? "UTC" : zoneName);
  const given = words.slice(zoneName === undefined ? 0 : 1);
  if (given[0] === "@every") return every(given.slice(1).join(" "), wholeSecond(origin));

  const texts = SHORTHANDS.get(given.join(" "))?.split(" ") ?? given;
  if (texts.length === 5) texts.unshift("0");
  if (texts.length !== 6) {
    const forms = `${[...SHORTHANDS.keys()].join(", ")} or "@every 5m"`;
    throw new UserError(
      `"${cron}" is not a valid schedule. Give five fields, six with the seconds first, ${forms}.`,
    );
  }
  const fields = parseFields(texts);
  if (firstMatch(fields, 0) === Infinity)
    throw new UserError(`"${cron}" matches no date. Check its day of the month against its month.`);
  return inTimeZone(fields, zone, !/^[*?]/.test(texts[2] ?? ""));
}

function every(text: string, origin: number): Schedule {
  const duration = parseDuration(text);
  if (duration === undefined)
    throw new UserError(`"${text}" is not a valid duration. Write it like "@every 90s" or "@every 1h30m".`);
  const period = Math.max(wholeSecond(duration), SECOND);
  return (after) => origin + (Math.floor(Math.max(after - origin, 0) / period) + 1) * period;
}

/**
 * Returns the schedule for fields in a time zone that may have daylight saving time.
 *
 * If the schedule `namesHours`, a local time that is skipped ticks at the moment of the transition, and a
 * local time that is repeated ticks once. Any other schedule ticks whenever the local time matches.
 */
function inTimeZone(fields: CronFields, zone: TimeZone, namesHours: boolean): Schedule {
  return (after) => {
    let [from, offset] = [wholeSecond(after) + SECOND, zone(after)];
    for (;;) {
      const localTime = firstMatch(fields, from + offset);
      const tick = localTime - offset;
      const horizon = Math.min(tick, from + MIN_TRANSITION_GAP_MS);
      if (zone(horizon) !== offset) {
        from = findTransition(zone, offset, from, horizon);
        offset = zone(from);
        if (namesHours && localTime < from + offset) return from;
      } else if (horizon < tick) {
        from = Math.max(horizon, tick - MIN_TRANSITION_GAP_MS);
        offset = zone(from);
      } else if (namesHours && isRepeated(zone, tick)) from = tick + SECOND;
      else return tick;
    }
  };
}

/** Returns whether this local time has already occurred once, before the clocks were set back. */
function isRepeated(zone: TimeZone, instant: number): boolean {
  const earlier = zone(instant - DAY);
  const setBack = earlier - zone(instant);
  return setBack > 0 && zone(instant - setBack) === earlier;
}

/** Looks up the UTC offsets of IANA time zones with `Intl`. */

import { getOrCreate } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, SECOND } from "../../base/time.ts";

/** Returns how many milliseconds a time zone is ahead of UTC at an instant. */
export type TimeZone = (instant: number) => number;

const zones = new Map<string, TimeZone>();

export function timeZoneNamed(name: string): TimeZone {
  return getOrCreate(zones, name.toLowerCase(), () => {
    const format = offsetFormat(name);
    return (instant) => {
      const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d+):(\d+)/.exec(format.format(instant)) ?? [];
      return (sign === "-" ? -1 : 1) * (Number(hours) * 60 + Number(minutes)) * MINUTE;
    };
  });
}

function offsetFormat(name: string): Intl.DateTimeFormat {
  try {
    return new Intl.DateTimeFormat("en", {
      timeZone: name,
      timeZoneName: "longOffset",
    });
  } catch {
    throw new UserError(`"${name}" is not a valid time zone. Use a name such as Europe/Berlin or UTC.`);
  }
}

/**
 * Returns the first whole second from `from` to `to` whose offset is not `offset`. The offset at `to` must
 * differ.
 */
export function findTransition(zone: TimeZone, offset: number, from: number, to: number): number {
  while (from < to) {
    const middle = from + Math.floor((to - from) / SECOND / 2) * SECOND;
    if (zone(middle) === offset) from = middle + SECOND;
    else to = middle;
  }
  return to;
}

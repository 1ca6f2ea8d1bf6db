/**
 * Parses the fields of a cron expression, and finds the local times that match them. A local time is stored
 * as if it were UTC.
 */

import { UserError } from "../../base/errors.ts";

interface Range {
  name: string;
  min: number;
  max: number;
  /** The names of the values, starting at `min`. */
  words?: string[];
}

interface Field {
  values: Set<number>;
  /** Whether the field is `*` or `?`, and so matches every value. */
  isAny: boolean;
}

export interface CronFields {
  second: Field;
  minute: Field;
  hour: Field;
  day: Field;
  month: Field;
  weekday: Field;
}

const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
const WEEKDAYS = "sun mon tue wed thu fri sat".split(" ");

/** The longest time between two leap days. */
const MAX_GAP_YEARS = 8;

/** Parses six fields, with the seconds first. Throws a `UserError` if a field is invalid. */
export function parseFields([second, minute, hour, day, month, weekday]: string[]): CronFields {
  return {
    second: parseField(second, { name: "second", min: 0, max: 59 }),
    minute: parseField(minute, { name: "minute", min: 0, max: 59 }),
    hour: parseField(hour, { name: "hour", min: 0, max: 23 }),
    day: parseField(day, { name: "day of the month", min: 1, max: 31 }),
    month: parseField(month, { name: "month", min: 1, max: 12, words: MONTHS }),
    weekday: parseField(weekday, { name: "day of the week", min: 0, max: 6, words: WEEKDAYS }),
  };
}

function parseField(text = "", range: Range): Field {
  const malformed = (what: string) =>
    new UserError(`"${what}" is not a valid ${range.name}. Write it like *, 5, 1-5 or */2.`);
  const field = { values: new Set<number>(), isAny: false };
  for (const item of text.split(",").filter(Boolean)) {
    const [, any, first = "", last, every] = /^(?:([*?])|(\w+)(?:-(\w+))?)(?:\/(\d+))?$/.exec(item) ?? [];
    const step = Number(every ?? 1);
    if (!(any ?? first) || step === 0) throw malformed(item);
    const from = any ? range.min : valueOf(first, range);
    const to = last ? valueOf(last, range) : any || every ? range.max : from;
    if (from > to) throw new UserError(`The range "${item}" runs backwards. Split it in two, with a comma.`);
    for (let value = from; value <= to; value += step) field.values.add(value);
    field.isAny ||= Boolean(any) && step === 1;
  }
  if (field.values.size === 0) throw malformed(text);
  return field;
}

function valueOf(text: string, { name, min, max, words = [] }: Range): number {
  const value = /^\d+$/.test(text) ? Number(text) : min + words.indexOf(text.toLowerCase());
  if (value >= min && value <= max) return value;
  const inWords = words.length > 0 ? `, or ${words[0]} to ${words.at(-1)}` : "";
  throw new UserError(`"${text}" is not a valid ${name}. Use ${min} to ${max}${inWords}.`);
}

/**
 * Returns the first matching time at or after the whole second `start`, or `Infinity` if no time ever
 * matches.
 */
export function firstMatch(fields: CronFields, start: number): number {
  const at = new Date(start);
  const lastYear = at.getUTCFullYear() + MAX_GAP_YEARS;
  while (at.getUTCFullYear() <= lastYear) {
    if (!matchesDate(fields, at)) at.setUTCHours(24, 0, 0);
    else if (!fields.hour.values.has(at.getUTCHours())) at.setUTCMinutes(60, 0);
    else if (!fields.minute.values.has(at.getUTCMinutes())) at.setUTCSeconds(60);
    else if (!fields.second.values.has(at.getUTCSeconds())) at.setUTCSeconds(at.getUTCSeconds() + 1);
    else return at.getTime();
  }
  return Infinity;
}

/**
 * Returns whether the date matches. If both the day of the month and the weekday are restricted, one match is
 * enough.
 */
function matchesDate({ day, month, weekday }: CronFields, at: Date): boolean {
  const [byDate, byWeek] = [day.values.has(at.getUTCDate()), weekday.values.has(at.getUTCDay())];
  return (
    month.values.has(at.getUTCMonth() + 1) &&
    (day.isAny || weekday.isAny ? byDate && byWeek : byDate || byWeek)
  );
}

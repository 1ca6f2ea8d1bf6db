/** Cron's fields, and the times on a wall clock that they match. Such a time is held as if it were one in UTC. */
import { UserError } from "../../base/errors.ts";

interface Range {
  name: string;
  min: number;
  max: number;
  /** For the values from `min` on. */
  words?: string[];
}

interface Field {
  values: Set<number>;
  /** It was given as `*` or `?`, and so sets no condition. */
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

/** Two 29ths of February can be this far apart. */
const MAX_GAP_YEARS = 8;

/** Takes six fields, the seconds first. */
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
    new UserError(`"${what}" is no ${range.name}. Write it like *, 5, 1-5 or */2.`);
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
  throw new UserError(`"${text}" is no ${name}. Use ${min} to ${max}${inWords}.`);
}

/** The first time that matches, from the whole second `start` on. It is infinite if none ever does. */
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

/** Where both kinds of day are given, either will do. */
function matchesDate({ day, month, weekday }: CronFields, at: Date): boolean {
  const [byDate, byWeek] = [day.values.has(at.getUTCDate()), weekday.values.has(at.getUTCDay())];
  return (
    month.values.has(at.getUTCMonth() + 1) &&
    (day.isAny || weekday.isAny ? byDate && byWeek : byDate || byWeek)
  );
}

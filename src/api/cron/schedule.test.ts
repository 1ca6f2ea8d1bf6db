import fc from "fast-check";
import { expect, test } from "vitest";
import { MINUTE } from "../../base/time.ts";
import { parseSchedule } from "./schedule.ts";

/** Returns the next ticks, without the year and the final Z. */
function ticks(cron: string, from: string, count: number): string[] {
  const schedule = parseSchedule(cron, Date.parse(from));
  let tick = Date.parse(from);
  return Array.from({ length: count }, () => new Date((tick = schedule(tick))).toISOString().slice(5, 19));
}

// A Friday.
const START = "2027-01-01T00:00:00Z";

test.each([
  ["30 9 * * *", "01-01T09:30:00", "01-02T09:30:00"],
  ["15 30 9 * * *", "01-01T09:30:15", "01-02T09:30:15"],
  ["  30\t9  ? * ?\r\n", "01-01T09:30:00", "01-02T09:30:00"],
  ["*/40 * * * * *", "01-01T00:00:40", "01-01T00:01:00"],
  ["50/5 0 * * *", "01-01T00:50:00", "01-01T00:55:00"],
  ["1-9/7,,30 0 * * *", "01-01T00:01:00", "01-01T00:08:00"],
  ["0 0 * Feb-MAR Sat", "02-06T00:00:00", "02-13T00:00:00"],
  ["0 0 5 * mon", "01-04T00:00:00", "01-05T00:00:00"],
  ["0 0 */10 * mon", "01-04T00:00:00", "01-11T00:00:00"],
  ["0 0 29 2 *", "02-29T00:00:00", "02-29T00:00:00"],
  ["@yearly", "01-01T00:00:00", "01-01T00:00:00"],
  ["@monthly", "02-01T00:00:00", "03-01T00:00:00"],
  ["@weekly", "01-03T00:00:00", "01-10T00:00:00"],
  ["@midnight", "01-02T00:00:00", "01-03T00:00:00"],
  ["@hourly", "01-01T01:00:00", "01-01T02:00:00"],
  ["@every 1h1.5m", "01-01T01:01:30", "01-01T02:03:00"],
  ["@every 10ms", "01-01T00:00:01", "01-01T00:00:02"],
  ["TZ=Asia/Kathmandu 0 9 * * *", "01-01T03:15:00", "01-02T03:15:00"],
  ["CRON_TZ=America/New_York @daily", "01-01T05:00:00", "01-02T05:00:00"],
  ["TZ=Local @every 2s", "01-01T00:00:02", "01-01T00:00:04"],
])("%j ticks at %s and %s", (cron, ...expected) => {
  expect(ticks(cron, START, 2)).toEqual(expected);
});

test("@every ticks at fixed intervals from its origin, whenever it is asked", () => {
  const schedule = parseSchedule("@every 7s", 1000);
  expect([0, 7999, 8000, 20_000].map(schedule)).toEqual([8000, 8000, 15_000, 22_000]);
});

test.each([
  ["", "Give five fields"],
  ["* * * *", "Give five fields"],
  ["@fortnightly", "@weekly"],
  ["TZ=UTC", "Give five fields"],
  ["60 * * * *", '"60" is not a valid minute. Use 0 to 59.'],
  ["0 0 0 * *", "Use 1 to 31"],
  ["0 0 * * 7", "Use 0 to 6, or sun to sat."],
  ["0 0 * constructor *", "is not a valid month"],
  ["*/0 * * * *", "Write it like"],
  ["0 0 L * *", "is not a valid day of the month"],
  ["0 22-2 * * *", "runs backwards"],
  [", * * * *", "is not a valid minute"],
  ["0 0 30 2 *", "matches no date"],
  ["@every 5", "is not a valid duration"],
  ["@every 9999999999999h", "is not a valid duration"],
  ["@every 1d", "is not a valid duration"],
  ["TZ=Mars/Olympus @daily", "is not a valid time zone"],
])("%j is rejected with %j", (cron, message) => {
  expect(() => parseSchedule(cron)).toThrow(message);
});

test("a skipped local time ticks at the transition, and a repeated local time ticks once", () => {
  const cron = "TZ=Europe/Berlin 30 2 * * *";
  expect(ticks(cron, "2027-03-27T00:00:00Z", 3)).toEqual([
    "03-27T01:30:00",
    "03-28T01:00:00",
    "03-29T00:30:00",
  ]);
  expect(ticks(cron, "2027-03-28T00:59:59Z", 1)).toEqual(["03-28T01:00:00"]);
  expect(ticks(cron, "2027-10-30T12:00:00Z", 2)).toEqual(["10-31T00:30:00", "11-01T01:30:00"]);
  // A new leader starts between the two times at which the clock shows 02:30.
  expect(ticks(cron, "2027-10-31T01:10:00Z", 1)).toEqual(["11-01T01:30:00"]);
});

test("an hourly schedule stays an hour apart across both daylight saving transitions", () => {
  const cron = "TZ=Europe/Berlin 30 * * * *";
  for (const day of ["03-28", "10-31"])
    expect(ticks(cron, `2027-${day}T00:00:00Z`, 3)).toEqual([0, 1, 2].map((hour) => `${day}T0${hour}:30:00`));
});

test("a date that is several transitions away has the offset of its own day", () => {
  expect(ticks("TZ=America/New_York 0 12 4 7 *", "2027-07-05T00:00:00Z", 1)).toEqual(["07-04T16:00:00"]);
  expect(ticks("TZ=America/New_York 30 2 12 3 *", "2027-07-05T00:00:00Z", 1)).toEqual(["03-12T07:00:00"]);
});

/** Daylight saving transitions. Some shift by half an hour or by two hours, and some happen at midnight. */
const CHANGES = Object.entries({
  "America/New_York": ["2027-03-14", "2027-11-07"],
  "America/Santiago": ["2027-04-04", "2027-09-05"],
  "Australia/Lord_Howe": ["2027-04-03", "2027-10-02"],
  "Antarctica/Troll": ["2027-03-28", "2027-10-31"],
}).flatMap(([zone, days]) => days.map((day) => [zone, day] as const));

test.each(CHANGES)("in %s around %s, the ticks match a simulation of the local clock", (timeZone, day) => {
  const format = new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "short" });
  const step = 15 * MINUTE;
  const instants = Array.from({ length: 3 * 96 }, (_, i) => Date.parse(day) + (i - 96) * step);
  const localTime = instants.map((instant) => Date.parse(`${format.format(instant).replace(" ", "T")}Z`));
  expect(new Set(localTime.map((time, i) => time - instants[i]!)).size).toBe(2);

  const hours = fc.option(fc.subarray([0, 1, 2, 3, 12, 23], { minLength: 1 }), { freq: 4 });
  fc.assert(
    fc.property(hours, fc.subarray([0, 15, 30, 45], { minLength: 1 }), (hours, minutes) => {
      const matches = (time: number) =>
        minutes.includes(new Date(time).getUTCMinutes()) &&
        (hours?.includes(new Date(time).getUTCHours()) ?? true);
      let passed = localTime[0]!;
      const expected = instants.slice(1).filter((_, i) => {
        if (!hours) return matches(localTime[i + 1]!);
        let isDue = false;
        while (passed < localTime[i + 1]!) isDue = matches((passed += step)) || isDue;
        return isDue;
      });
      const schedule = parseSchedule(`TZ=${timeZone} ${minutes.join()} ${hours?.join() ?? "*"} * * *`);
      let tick = instants[0]!;
      expect(expected.map(() => (tick = schedule(tick)))).toEqual(expected);
    }),
    { numRuns: 25 },
  );
});

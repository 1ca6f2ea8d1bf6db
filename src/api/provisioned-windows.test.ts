import fc from "fast-check";
import { expect, test } from "vitest";
import { parseWindow } from "./provisioned-windows.ts";

const BERLIN = "CRON_TZ=Europe/Berlin 0 8 * * *";

test.each([
  ["0 8 * * *", "1h30m", "2027-01-04T07:59:59Z", false, "2027-01-04T08:00:00Z"],
  ["0 8 * * *", "1h30m", "2027-01-04T08:00:00Z", true, "2027-01-04T09:30:00Z"],
  ["0 8 * * *", "1h30m", "2027-01-04T09:30:00Z", false, "2027-01-05T08:00:00Z"],
  ["0 22 * * fri", "56h", "2027-01-03T12:00:00Z", true, "2027-01-04T06:00:00Z"],
  [BERLIN, "1h", "2027-03-27T07:30:00Z", true, "2027-03-27T08:00:00Z"],
  [BERLIN, "1h", "2027-03-27T08:30:00Z", false, "2027-03-28T06:00:00Z"],
  ["@every 1h", "10m", "2027-01-04T05:05:00Z", true, "2027-01-04T05:10:00Z"],
  ["* * * * * *", "8784h", "2027-01-04T05:05:00Z", true, "2027-01-04T05:05:01Z"],
  ["0 0 29 2 *", "1h", "2027-01-04T05:05:00Z", false, "2028-02-29T00:00:00Z"],
])("%s for %s, at %s", (start, duration, now, isOpen, until) => {
  expect(parseWindow({ start, duration })(Date.parse(now))).toEqual({ isOpen, until: Date.parse(until) });
});

test.each([
  ["0 8 * * *", "8", "not a valid duration"],
  ["0 8 * * *", "1d", "like 45m, 8h"],
  ["0 8 * * *", "0s", "1s to 8784h"],
  ["0 8 * * *", "-1h", "not a valid duration"],
  ["0 8 * * *", "8785h", "1s to 8784h"],
  ["mornings", "1h", "not a valid schedule"],
  ["0 0 30 2 *", "1h", "matches no date"],
  ["TZ=Mars/Base 0 8 * * *", "1h", "not a valid time zone"],
])("%s for %s is refused", (start, duration, message) => {
  expect(() => parseWindow({ start, duration })).toThrow(message);
});

test("a window is open exactly when its last tick is less than its duration ago, and stays so until `until`", () => {
  const seconds = fc.constantFrom(1, 2, 5, 15, 30);
  const time = fc.integer({ min: 1.7e12, max: 2e12 });
  const property = fc.property(seconds, fc.integer({ min: 1, max: 90 }), time, (period, duration, now) => {
    const stateAt = parseWindow({ start: `*/${period} * * * * *`, duration: `${duration}s` });
    const { isOpen, until } = stateAt(now);
    expect(isOpen).toBe(now % (period * 1000) < duration * 1000);
    expect(until).toBeGreaterThan(now);
    expect(stateAt(until - 1).isOpen).toBe(isOpen);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

import { expect, test } from "vitest";
import type { Fn } from "../../../api/kinds.ts";
import type { ProvisionedConcurrency } from "../../../api/provisioned-windows.ts";
import { applyProvisioned } from "./provisioned-flags.ts";

const DAY = "name=day;start=CRON_TZ=Europe/Berlin 0 8,14 * * 1-5;duration=1h30m;target=5";
const day = { name: "day", start: "CRON_TZ=Europe/Berlin 0 8,14 * * 1-5", duration: "1h30m", target: 5 };
const STORED = { target: 2, windows: [{ ...day, name: "old" }] };

function apply(before?: ProvisionedConcurrency, target?: number, schedules?: string[], fn?: Fn) {
  const spec = { provisionedConcurrency: before };
  applyProvisioned(spec, { "provisioned-concurrency": target, "provisioned-schedule": schedules }, fn);
  return spec.provisionedConcurrency;
}

test.each<[string, Parameters<typeof apply>, ProvisionedConcurrency | undefined]>([
  ["no flag changes nothing", [STORED], STORED],
  ["a target with a schedule", [undefined, 1, [DAY]], { target: 1, windows: [day] }],
  ["a new target keeps the schedules", [STORED, 3], { ...STORED, target: 3 }],
  ["new schedules keep the target", [STORED, undefined, [DAY]], { target: 2, windows: [day] }],
  [
    "spaces and a last semicolon are allowed",
    [STORED, 2, [` ${DAY.replaceAll(";", " ; ")};`]],
    { target: 2, windows: [day] },
  ],
  ["an empty schedule removes them", [STORED, undefined, [""]], { target: 2 }],
  ["0 removes everything", [STORED, 0], undefined],
])("%s", (_, given, expected) => {
  expect(apply(...given)).toEqual(expected);
});

test.each<[string[], string]>([
  [["name=day"], "It has no start, duration, target. Write it in quotes"],
  [[`${DAY};pods=1`], '"pods" is not one of name, start, duration, target'],
  [[`${DAY};target=1`], 'It has "target" twice'],
  [[DAY.replace("target=5", "target=-1")], '"-1" is not a valid target'],
  [[DAY.replace("1h30m", "1d")], '"1d" is not a valid duration'],
  [[DAY.replace("8,14", "25")], '"25" is not a valid hour'],
  [[DAY.replace("day", "d".repeat(64))], "at most 63 characters"],
  [[DAY, DAY], 'Two schedules have the name "day"'],
  [Array.from({ length: 33 }, (_, i) => DAY.replace("day", `w${i}`)), "at most 32 times"],
])("bad schedules %# are refused", (schedules, message) => {
  expect(() => apply(undefined, 1, schedules)).toThrow(message);
});

test.each([undefined, 0])("a schedule with the target %s is refused", (target) => {
  expect(() => apply(undefined, target, [DAY])).toThrow("needs a --provisioned-concurrency of 1 or more");
});

test("a newdeploy function cannot get the field, but can lose it", () => {
  const fn = { spec: { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } } } as Fn;
  expect(() => apply(undefined, 2, undefined, fn)).toThrow("use --minscale");
  expect(apply(STORED, 0, undefined, fn)).toBeUndefined();
});

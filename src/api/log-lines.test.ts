import fc from "fast-check";
import { expect, test } from "vitest";
import { parseLogLine, passes } from "./log-lines.ts";

test.each([
  [
    "2030-01-01T00:00:00.5Z \u001b[31mred\u001b[0m\r",
    { time: "2030-01-01T00:00:00.500000000Z", text: "red" },
  ],
  ["2030-01-01T01:00:00+02:00  indented", { time: "2029-12-31T23:00:00.000000000Z", text: " indented" }],
  ["unable to retrieve container logs", undefined],
  ["2030-99-01T00:00:00Z text", undefined],
])("%j is parsed", (line, expected) => expect(parseLogLine(line)).toEqual(expected));

test("times sort as text, however many digits the kubelet has left out", () => {
  const timeOf = (nanoseconds: number) => {
    const fraction = `.${String(nanoseconds).padStart(9, "0")}`.replace(/\.?0*$/, "");
    return parseLogLine(`2030-01-01T00:00:00${fraction}Z text`)!.time;
  };
  const nanoseconds = fc.tuple(fc.nat(999), fc.nat(6)).map(([digits, zeros]) => digits * 10 ** zeros);
  const property = fc.property(nanoseconds, nanoseconds, (a, b) => timeOf(a) < timeOf(b) === a < b);
  fc.assert(property, { seed: 24 });
});

test("the text filter is no pattern", () => {
  const line = { time: "2030-01-01T00:00:00.000000000Z", text: "cost: 5% (a.b)" };
  expect(["5% (a.b)", "c.st", "%cost"].map((grep) => passes(line, { grep }))).toEqual([true, false, false]);
});

import { expect, test } from "vitest";
import { redactValues } from "./redact-values.ts";

test.each([
  ["a whole value", "bad s3cret!", ["s3cret\n"], "bad [redacted]!"],
  [
    "the part that JSON.parse quotes",
    'token "correct-ho"... is',
    ["correct-horse-battery"],
    'token "[redacted]"... is',
  ],
  ["one line of a value", "at second-line.", ["first-line\nsecond-line"], "at [redacted]."],
  ["not a short value", "true at 8080 🙂", ["true", "8080", ""], "true at 8080 🙂"],
])("redacts %s", (_, text, values, expected) => expect(redactValues(text, values)).toBe(expected));

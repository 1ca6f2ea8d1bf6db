import { expect, test } from "vitest";
import { unseenPart } from "./packages.ts";

test("a log that is seen through a moving window is shown once, and whole", () => {
  const log = Array.from({ length: 500 }, (_, i) => `step ${i}\n`).join("");
  let [window, shown] = ["", ""];
  for (let end = 90; end < log.length + 90; end += 90) {
    const next = (end > 400 ? "[cut]\n" : "") + log.slice(Math.max(end - 400, 0), end);
    shown += unseenPart(window, next);
    window = next;
  }
  expect(shown).toBe(log);
});

test("the log of another attempt is shown from its start", () => {
  expect(unseenPart("the first attempt got as far as this and no further\n", "again\n")).toBe("again\n");
});

import { expect, test } from "vitest";
import { jsonLogger } from "./log.ts";
import { periodic } from "./periodic.ts";

test("a run that fails is logged, the next one starts, and an abort ends the loop", async () => {
  const [stop, lines] = [new AbortController(), [] as string[]];
  const log = jsonLogger((line) => lines.push(line));
  let runs = 0;
  await periodic({ name: "pruner", intervalMs: 1, log, signal: stop.signal }, () => {
    if (++runs === 1) throw new Error("injected");
    if (runs === 3) stop.abort();
  });
  expect(runs).toBe(3);
  expect(lines.map((line) => JSON.parse(line) as object)).toMatchObject([
    { task: "pruner", error: "injected" },
  ]);
});

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Load, printCounts } from "./takeover/load.ts";
import { installOldSide, populate } from "./takeover/install.ts";
import { OLD } from "./takeover/old-side.ts";
import { Witness } from "./takeover/witness.ts";

let witness: Witness;
let load: Load | undefined;

beforeAll(() => void (witness = new Witness()));
afterAll(async () => {
  witness.stop();
  if (load) printCounts(await load.report());
});

describe(`${OLD.isReal ? "Fission" : "a stand-in for Fission"} ${OLD.version}, ${OLD.mode}`, () => {
  test("serves the load by itself", async () => {
    await installOldSide();
    load = await Load.start(await populate());
    await load.enter("old side alone");
    expect((await load.progress(6)).failures).toEqual([]);
    expect(await witness.refusals()).toEqual([]);
  }, 900_000);
});

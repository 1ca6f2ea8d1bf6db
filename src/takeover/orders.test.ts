/**
 * Runs the events of a takeover in random, seeded orders. Set TAKEOVER_SEED for other orders, and
 * TAKEOVER_RUNS for more.
 */

import fc from "fast-check";
import { expect, test } from "vitest";
import { DISTURBANCES, PROGRESS } from "../../test/support/takeover-model/events.ts";
import { flawsOf } from "../../test/support/takeover-model/invariants.ts";
import {
  AUTH,
  FISSIONS_KEYS,
  FISSIONS_MASTER,
  ORIGINS,
  World,
} from "../../test/support/takeover-model/model.ts";
import { MINUTE } from "../base/time.ts";

const { TAKEOVER_SEED = "1", TAKEOVER_RUNS = "200" } = process.env;
const EVENTS = { ...PROGRESS, ...DISTURBANCES };
const ROUNDS_TO_FINISH = 100;

const orders = fc.record({
  setting: fc.record({
    from: fc.constantFrom(...ORIGINS),
    acceptStockCli: fc.boolean(),
    forces: fc.boolean(),
    skewMs: fc.constantFrom(MINUTE, -MINUTE),
  }),
  // Each run makes some events rare, which keeps a cache or a kubelet out of date for a long time.
  odds: fc.record(
    Object.fromEntries(
      Object.keys(EVENTS).map((name) => [
        name,
        name in PROGRESS ? fc.constantFrom(20, 20, 20, 2) : fc.constantFrom(0, 1, 5, 20),
      ]),
    ),
  ),
  dice: fc.array(fc.noShrink(fc.noBias(fc.nat())), { maxLength: 400, size: "max" }),
});

function isFinished({ master, tenants, fissions }: World): boolean {
  return (
    fissions.size === 0 &&
    !master.step &&
    !master.masters.includes(FISSIONS_MASTER) &&
    tenants.every(
      ({ secrets, oldPods }) =>
        oldPods.length === 0 && !secrets.has(FISSIONS_KEYS) && !secrets.get(AUTH)?.secret,
    )
  );
}

test(
  "in no order is a pod unreachable or unauthenticated, and each ends with a new master that no tenant has",
  { timeout: 10 * MINUTE },
  async () => {
    const happened = new Set<string>();
    const holds = fc.asyncProperty(orders, async ({ setting, odds, dice }) => {
      const world = new World(setting);
      const story: string[] = [];
      const fail = (flaw: string) => expect.fail(`${flaw}, after:\n  ${story.join("\n  ")}`);
      const play = async (name: string, roll: number) => {
        const chances = EVENTS[name]!(world);
        if (chances.length === 0) return;
        const [subject, happen] = chances[roll % chances.length]!;
        story.push(`${name}${subject && `: ${subject}`}`);
        await happen();
        for (const flaw of flawsOf(world)) fail(flaw);
      };

      for (const roll of dice) {
        const possible = Object.keys(EVENTS).filter((name) => EVENTS[name]!(world).length > 0);
        const lots = possible.flatMap((name) => Array<string>(odds[name]!).fill(name));
        const name = lots[roll % lots.length];
        if (name) await play(name, Math.floor(roll / lots.length));
        if (name) happened.add(name);
      }
      for (let round = 0; !isFinished(world); round++) {
        if (round === ROUNDS_TO_FINISH) fail("The takeover does not end");
        for (const name of Object.keys(PROGRESS)) await play(name, round);
      }
    });

    // A failure prints its seed, and the shortest list of events that reproduces it.
    await fc.assert(holds, { seed: Number(TAKEOVER_SEED), numRuns: Number(TAKEOVER_RUNS) });
    expect([...happened].sort()).toEqual(Object.keys(EVENTS).sort());
  },
);

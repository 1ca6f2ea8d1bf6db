/**
 * Runs the events of a takeover in random, seeded orders. Set TAKEOVER_SEED for other orders, and
 * TAKEOVER_RUNS for more.
 */

import fc from "fast-check";
import { expect, test } from "vitest";
import { DISTURBANCES, PROGRESS } from "../../test/support/takeover-model/events.ts";
import { violationsOf } from "../../test/support/takeover-model/invariants.ts";
import {
  AUTH,
  FISSION_KEYS_SECRET,
  FISSION_MASTER_KEY,
  ORIGINS,
  ClusterModel,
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
  weights: fc.record(
    Object.fromEntries(
      Object.keys(EVENTS).map((name) => [
        name,
        name in PROGRESS ? fc.constantFrom(20, 20, 20, 2) : fc.constantFrom(0, 1, 5, 20),
      ]),
    ),
  ),
  choices: fc.array(fc.noShrink(fc.noBias(fc.nat())), { maxLength: 400, size: "max" }),
});

function isFinished({ master, tenants, fissionComponents }: ClusterModel): boolean {
  return (
    fissionComponents.size === 0 &&
    !master.step &&
    !master.masters.includes(FISSION_MASTER_KEY) &&
    tenants.every(
      ({ secrets, fissionPods }) =>
        fissionPods.length === 0 && !secrets.has(FISSION_KEYS_SECRET) && !secrets.get(AUTH)?.secret,
    )
  );
}

test(
  "in every order, all pods stay reachable and authenticated, and the takeover ends with a new master key that no tenant has",
  { timeout: 10 * MINUTE },
  async () => {
    const happened = new Set<string>();
    const property = fc.asyncProperty(orders, async ({ setting, weights, choices }) => {
      const model = new ClusterModel(setting);
      const history: string[] = [];
      const fail = (violation: string) => expect.fail(`${violation}, after:\n  ${history.join("\n  ")}`);
      const play = async (name: string, choice: number) => {
        const occurrences = EVENTS[name]!(model);
        if (occurrences.length === 0) return;
        const [subject, apply] = occurrences[choice % occurrences.length]!;
        history.push(`${name}${subject && `: ${subject}`}`);
        await apply();
        for (const violation of violationsOf(model)) fail(violation);
      };

      for (const choice of choices) {
        const possible = Object.keys(EVENTS).filter((name) => EVENTS[name]!(model).length > 0);
        const weighted = possible.flatMap((name) => Array<string>(weights[name]!).fill(name));
        const name = weighted[choice % weighted.length];
        if (name) await play(name, Math.floor(choice / weighted.length));
        if (name) happened.add(name);
      }
      for (let round = 0; !isFinished(model); round++) {
        if (round === ROUNDS_TO_FINISH) fail("The takeover does not end");
        for (const name of Object.keys(PROGRESS)) await play(name, round);
      }
    });

    // A failure prints its seed, and the shortest list of events that reproduces it.
    await fc.assert(property, { seed: Number(TAKEOVER_SEED), numRuns: Number(TAKEOVER_RUNS) });
    expect([...happened].sort()).toEqual(Object.keys(EVENTS).sort());
  },
);

/** Rotations, in orders of events that a seed chooses. ROTATION_SEED and ROTATION_RUNS give others, and more. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { FIRST_MASTER, KeyWorld, TENANTS } from "../../../test/support/fake-rotation-store.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { deriveKey } from "../../auth/derive.ts";
import { silentLogger } from "../../base/log.ts";
import { SECOND } from "../../base/time.ts";
import { Rotator } from "./rotator.ts";

const { ROTATION_SEED = "1", ROTATION_RUNS = "40" } = process.env;
const PASS_MS = 30 * SECOND;

/** A kubelet is 90 s late at most. */
const PASSES_PER_MOUNT = 3;

/** Within the time for which a tenant's Secret and its builders are waited for. */
const PASSES_PER_REPAIR = 15;
const PASSES_TO_FINISH = 150;

class Outage extends Error {}

function simulation() {
  const upcoming: (() => unknown)[] = [];
  const refusals = new Set<string>();
  const note = (): void => world.refusals().forEach((each) => refusals.add(each));
  const happen = (event: (() => unknown) | undefined) => {
    if (!event) return;
    event();
    note();
  };
  const world = new KeyWorld(() => happen(upcoming.shift()));
  let passes = 0;
  const start = () => new Rotator(world, world.controller.keys, silentLogger, () => passes * PASS_MS);
  let rotator = start();
  /** Keys that a rotation has been asked to retire. */
  const doomed: { tenant: string; key: Buffer }[] = [];
  const doom = (tenant: string, epoch = 0) =>
    doomed.push({ tenant, key: deriveKey(world.secret.masters[0], "storagesvc", tenant, epoch) });
  const epochOf = (tenant: string) => world.epochs[tenant]?.[masterKeyId(world.secret.masters[0])];

  const mounts = world.holders.flatMap((tenant) =>
    (["reporting", "silent"] as const).map((kind) => () => (tenant.fetchers[kind] = tenant.secret)),
  );
  const repairs = world.holders.flatMap((tenant) => [
    () => (tenant.secret = world.provisionOf(tenant.name)),
    () => world.replaceBuilder(tenant),
  ]);
  const progress = [
    ...world.components.flatMap((each) => [
      () => (each.masters = world.secret.masters),
      () => (each.epochs = world.epochs),
    ]),
    ...repairs,
  ];
  // As "clad keys rotate" asks.
  const rotateMaster = () => {
    if (world.secret.step) return;
    for (const tenant of TENANTS) doom(tenant, epochOf(tenant)?.epoch);
    world.secret = { ...world.secret, step: "requested" };
  };
  const rotateTenant = (tenant: string) => () => {
    const { epoch = 0, step } = epochOf(tenant) ?? {};
    if (world.secret.step || step) return;
    doom(tenant, epoch);
    world.record(tenant, world.secret.masters[0], { epoch, step: "requested" });
  };
  const requests = [rotateMaster, ...TENANTS.map(rotateTenant)];
  const fail = () => {
    throw new Outage();
  };

  return {
    world,
    refusals,
    doomed,
    requests,
    progress,
    events: [...progress, ...mounts, ...requests],
    isOver: () => !world.secret.step && TENANTS.every((tenant) => !epochOf(tenant)?.step),
    /** `during` happen between its calls. A crash ends the pass after them. */
    async pass(during: (() => unknown)[], crashes = false) {
      upcoming.push(...during, ...(crashes ? [fail] : []));
      await rotator.pass().catch((error: unknown) => expect(error).toBeInstanceOf(Outage));
      note();
      upcoming
        .splice(0)
        .filter((each) => each !== fail)
        .forEach(happen);
      if (crashes) rotator = start();
      if (++passes % PASSES_PER_MOUNT === 0) mounts.forEach(happen);
      if (passes % PASSES_PER_REPAIR === 0) repairs.forEach(happen);
    },
  };
}

const die = fc.noBias(fc.nat());
const rounds = fc.array(
  fc.record({ dice: fc.array(die, { maxLength: 6 }), crashes: fc.noBias(fc.nat(19)).map((n) => n === 19) }),
  { maxLength: 150, size: "max" },
);

test("in any order of events no call is refused, and each rotation ends with its old key retired", async () => {
  await fc.assert(
    fc.asyncProperty(fc.nat(TENANTS.length), rounds, async (first, chosen) => {
      const run = simulation();
      run.requests[first]!();
      for (const { dice, crashes } of chosen)
        await run.pass(
          dice.map((each) => run.events[each % run.events.length]!),
          crashes,
        );
      for (let i = 0; i < PASSES_TO_FINISH && !run.isOver(); i++) await run.pass(run.progress);

      expect([[...run.refusals], run.isOver()]).toEqual([[], true]);
      for (const { keys } of run.world.components)
        for (const { tenant, key } of run.doomed) expect(keys("storagesvc", tenant)).not.toContainEqual(key);
    }),
    { seed: Number(ROTATION_SEED), numRuns: Number(ROTATION_RUNS), endOnFailure: true },
  );
}, 120_000);

test("a tenant whose builder is never replaced holds the master up for a time, and harms itself alone", async () => {
  const run = simulation();
  const [stubborn] = run.world.holders;
  const { builder } = stubborn!;
  const replace = run.world.replaceBuilder.bind(run.world);
  run.world.replaceBuilder = (tenant) => void (tenant !== stubborn && replace(tenant));
  run.requests[0]!();

  for (let i = 0; i < 100; i++) await run.pass(run.progress);
  expect([run.world.secret.step, [...run.refusals]]).toEqual(["sign", []]);
  for (let i = 0; i < 2 * PASSES_TO_FINISH && !run.isOver(); i++) await run.pass(run.progress);
  expect(run.world.secret).toEqual({
    masters: [expect.not.toSatisfy((key: Buffer) => key.equals(FIRST_MASTER))],
  });
  expect([stubborn!.builder, [...run.refusals]]).toEqual([builder, ["to the builder of a"]]);
});

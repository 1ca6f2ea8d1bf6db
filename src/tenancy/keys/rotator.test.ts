/** Tests rotations with seeded random orders of events. Set ROTATION_SEED and ROTATION_RUNS to try others. */

import fc from "fast-check";
import { expect, test } from "vitest";
import { FIRST_MASTER, FakeRotationStore, TENANTS } from "../../../test/support/fake-rotation-store.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { deriveKey } from "../../auth/derive.ts";
import { silentLogger } from "../../base/log.ts";
import { SECOND } from "../../base/time.ts";
import { Rotator } from "./rotator.ts";

const { ROTATION_SEED = "1", ROTATION_RUNS = "40" } = process.env;
const PASS_MS = 30 * SECOND;

/** A kubelet updates a mount within 90 s. */
const PASSES_PER_MOUNT = 3;

/** This is within the wait limits for a tenant's Secret and builders. */
const PASSES_PER_REPAIR = 15;
const PASSES_TO_FINISH = 150;

class Outage extends Error {}

function simulation() {
  const upcoming: (() => unknown)[] = [];
  const rejections = new Set<string>();
  const recordRejections = (): void => store.rejections().forEach((each) => rejections.add(each));
  const happen = (event: (() => unknown) | undefined) => {
    if (!event) return;
    event();
    recordRejections();
  };
  const store = new FakeRotationStore(() => happen(upcoming.shift()));
  let passes = 0;
  const start = () => new Rotator(store, store.controller.keys, silentLogger, () => passes * PASS_MS);
  let rotator = start();
  /** The keys that a requested rotation must retire. */
  const retiring: { tenant: string; key: Buffer }[] = [];
  const expectRetired = (tenant: string, epoch = 0) =>
    retiring.push({ tenant, key: deriveKey(store.secret.masters[0], "storagesvc", tenant, epoch) });
  const epochOf = (tenant: string) => store.epochs[tenant]?.[masterKeyId(store.secret.masters[0])];

  const mounts = store.holders.flatMap((tenant) =>
    (["reporting", "silent"] as const).map((kind) => () => (tenant.fetchers[kind] = tenant.secret)),
  );
  const repairs = store.holders.flatMap((tenant) => [
    () => (tenant.secret = store.provisionOf(tenant.name)),
    () => store.replaceBuilder(tenant),
  ]);
  const progress = [
    ...store.components.flatMap((each) => [
      () => (each.masters = store.secret.masters),
      () => (each.epochs = store.epochs),
    ]),
    ...repairs,
  ];
  // Requests a rotation as "clad keys rotate" does.
  const rotateMaster = () => {
    if (store.secret.step) return;
    for (const tenant of TENANTS) expectRetired(tenant, epochOf(tenant)?.epoch);
    store.secret = { ...store.secret, step: "requested" };
  };
  const rotateTenant = (tenant: string) => () => {
    const { epoch = 0, step } = epochOf(tenant) ?? {};
    if (store.secret.step || step) return;
    expectRetired(tenant, epoch);
    store.record(tenant, store.secret.masters[0], { epoch, step: "requested" });
  };
  const requests = [rotateMaster, ...TENANTS.map(rotateTenant)];
  const fail = () => {
    throw new Outage();
  };

  return {
    store,
    rejections,
    retiring,
    requests,
    progress,
    events: [...progress, ...mounts, ...requests],
    isOver: () => !store.secret.step && TENANTS.every((tenant) => !epochOf(tenant)?.step),
    /** Runs the rotator once. The events in `during` happen between its calls, and a crash follows them. */
    async pass(during: (() => unknown)[], crashes = false) {
      upcoming.push(...during, ...(crashes ? [fail] : []));
      await rotator.reconcile().catch((error: unknown) => expect(error).toBeInstanceOf(Outage));
      recordRejections();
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

const eventIndex = fc.noBias(fc.nat());
const rounds = fc.array(
  fc.record({
    eventIndexes: fc.array(eventIndex, { maxLength: 6 }),
    crashes: fc.noBias(fc.nat(19)).map((n) => n === 19),
  }),
  { maxLength: 150, size: "max" },
);

test("in any order of events no request is rejected, and each rotation ends with its old key retired", async () => {
  await fc.assert(
    fc.asyncProperty(fc.nat(TENANTS.length), rounds, async (first, chosen) => {
      const run = simulation();
      run.requests[first]!();
      for (const { eventIndexes, crashes } of chosen)
        await run.pass(
          eventIndexes.map((each) => run.events[each % run.events.length]!),
          crashes,
        );
      for (let i = 0; i < PASSES_TO_FINISH && !run.isOver(); i++) await run.pass(run.progress);

      expect([[...run.rejections], run.isOver()]).toEqual([[], true]);
      for (const { keys } of run.store.components)
        for (const { tenant, key } of run.retiring)
          expect(keys("storagesvc", tenant)).not.toContainEqual(key);
    }),
    { seed: Number(ROTATION_SEED), numRuns: Number(ROTATION_RUNS), endOnFailure: true },
  );
}, 120_000);

test("a tenant whose builder is never replaced delays the master key's rotation for a limited time, and only its own requests fail", async () => {
  const run = simulation();
  const [stuck] = run.store.holders;
  const { builder } = stuck!;
  const replace = run.store.replaceBuilder.bind(run.store);
  run.store.replaceBuilder = (tenant) => void (tenant !== stuck && replace(tenant));
  run.requests[0]!();

  for (let i = 0; i < 100; i++) await run.pass(run.progress);
  expect([run.store.secret.step, [...run.rejections]]).toEqual(["sign", []]);
  for (let i = 0; i < 2 * PASSES_TO_FINISH && !run.isOver(); i++) await run.pass(run.progress);
  expect(run.store.secret).toEqual({
    masters: [expect.not.toSatisfy((key: Buffer) => key.equals(FIRST_MASTER))],
  });
  expect([stuck!.builder, [...run.rejections]]).toEqual([builder, ["to the builder of a"]]);
});

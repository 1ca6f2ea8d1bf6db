/**
 * Helpers for property tests. `npm test` runs each property briefly, with a fixed seed. `npm run fuzz` runs
 * each for FUZZ_SECONDS, with a new seed.
 */

import fc from "fast-check";
import { test } from "vitest";
import { MINUTE, SECOND } from "../../src/base/time.ts";

const seconds = Number(process.env.FUZZ_SECONDS ?? 0);
const seed = Number(process.env.FUZZ_SEED ?? (seconds > 0 ? Date.now() : 1));
const runLimits =
  seconds > 0 ? { numRuns: 1e9, interruptAfterTimeLimit: seconds * SECOND } : { numRuns: 200 };

/** Defines a property test. `prepare` runs once, and returns the function that checks one input. */
export function fuzz<T>(name: string, inputs: fc.Arbitrary<T>, prepare: () => Check<T> | Promise<Check<T>>) {
  test(name, { timeout: 2 * MINUTE + seconds * SECOND }, async () => {
    const check = await prepare();
    let running: unknown;
    const property = fc.asyncProperty(inputs, async (input) => void (await (running = check(input))));
    await fc.assert(property, { seed, ...runLimits });
    // fast-check's time limit does not wait for the last check, whose server or folder is about to be
    // removed.
    await running;
  });
}

type Check<T> = (input: T) => unknown;

/** Generates text from the tokens of a grammar, which reaches much more of a parser than random text does. */
export function textFrom(pieces: string[], maxLength = 12): fc.Arbitrary<string> {
  const piece = fc.oneof(
    { weight: 9, arbitrary: fc.constantFrom(...pieces) },
    fc.string({ unit: "binary", maxLength: 2 }),
  );
  return fc.array(piece, { maxLength, size: "max" }).map((parts) => parts.join(""));
}

/** Generates copies of the sample in which a few runs of bytes are overwritten, inserted or removed. */
export function damaged(sample: Buffer, pieces: string[] = []): fc.Arbitrary<Buffer> {
  const inserted = fc.oneof(
    fc.uint8Array({ maxLength: 4 }).map((bytes) => Buffer.from(bytes)),
    fc.constantFrom("\0\0", "\xff\xff\xff\xff", ...pieces).map((text) => Buffer.from(text, "latin1")),
  );
  const edit = fc.tuple(fc.noBias(fc.nat(sample.length)), inserted, fc.option(fc.nat(20), { freq: 2 }));
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (bytes: Buffer, [at, put, cut]) =>
          Buffer.concat([bytes.subarray(0, at), put, bytes.subarray(at + (cut ?? put.length))]),
        sample,
      ),
    );
}

/**
 * Returns the result of `parse`, or `undefined` if it throws an error of the expected class. Any other error
 * fails the test.
 */
export function unlessRejected<T>(errorClass: new (message: string) => Error, parse: () => T): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (error instanceof errorClass) return undefined;
    throw error;
  }
}

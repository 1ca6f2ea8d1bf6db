import { expect, test } from "vitest";
import { archiveDigestOf } from "../../api/archive-digest.ts";
import type { Package } from "../../api/kinds.ts";
import { transformPackage } from "../../api/packages.ts";
import type { Stored } from "../../kube/objects.ts";
import { RecentLiterals } from "./recent-literals.ts";

/** Returns the digest by which the code is found. */
function add(literals: RecentLiterals, literal: string): string {
  const pkg = { metadata: { namespace: "a" }, spec: { deployment: { literal } } } as Stored<Package>;
  literals.add(transformPackage(pkg), literal);
  return archiveDigestOf(pkg.spec.deployment);
}

test("small code is found only in its own namespace", () => {
  const literals = new RecentLiterals();
  const [small, large] = [add(literals, "small"), add(literals, "x".repeat(70_000))];
  expect([literals.get("a", small), literals.get("b", small), literals.get("a", large)]).toEqual([
    "small",
    undefined,
    undefined,
  ]);
});

test("the oldest code goes first, and code that is added again counts once", () => {
  const literals = new RecentLiterals();
  const digests = Array.from({ length: 40 }, (_, i) => add(literals, String(i).padEnd(60_000)));
  for (let i = 0; i < 40; i++) add(literals, "39".padEnd(60_000));
  expect(digests.map((digest) => literals.get("a", digest) !== undefined)).toEqual(
    digests.map((_, i) => i >= 6),
  );
});

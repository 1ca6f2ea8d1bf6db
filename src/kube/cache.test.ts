import { expect, test } from "vitest";
import { Cache } from "./cache.ts";

const ref = { namespace: "ns", name: "a" };
const version = (resourceVersion: string, colour = "red", uid = "first") => ({
  metadata: { ...ref, uid, resourceVersion, labels: { colour } },
});

test("an index follows changes and deletions", () => {
  const cache = new Cache();
  cache.applyWatchEvent(version("1"), false);
  const byColour = cache.index(({ metadata }) => [metadata.labels!.colour!]);
  expect(byColour("red")).toHaveLength(1);
  cache.applyWatchEvent(version("2", "blue"), false);
  expect([byColour.has("red"), byColour.has("blue")]).toEqual([false, true]);
  cache.applyWatchEvent(version("3", "blue"), true);
  expect(byColour.has("blue")).toBe(false);
});

test("our own write is not undone by a late event, and does not revive a deleted object", () => {
  const cache = new Cache();
  cache.applyWatchEvent(version("8"), false);
  cache.updateFromWrite(version("10"));
  cache.applyWatchEvent(version("9"), false);
  expect(cache.get(ref)).toEqual(version("10"));
  cache.applyWatchEvent(version("11"), true);
  cache.updateFromWrite(version("12"));
  expect(cache.get(ref)).toBeUndefined();
});

test("a restored object of the same name is a deletion and a creation, even with a lower version", () => {
  const cache = new Cache();
  const changes: string[] = [];
  cache.onChange(({ object, deleted }) => changes.push(`${deleted ? "-" : "+"}${object.metadata.uid}`));
  cache.replace("ns", [version("900")]);
  cache.replace("ns", [version("900")]);
  cache.replace("ns", [version("3", "red", "second")]);
  expect(changes).toEqual(["+first", "-first", "+second"]);
});

test("an assumed write shows until it is undone or replaced, and only on the version that it was made from", () => {
  const cache = new Cache();
  const colour = () => cache.get(ref)?.metadata.labels!.colour;
  cache.applyWatchEvent(version("2"), false);
  for (const other of [version("1", "blue"), version("3", "blue"), version("2", "blue", "second")])
    cache.assume(other);
  expect(colour()).toBe("red");

  const takeBack = cache.assume(version("2", "blue"));
  cache.assume(version("2", "green"))();
  expect([colour(), cache.isAssumed(cache.get(ref)!)]).toEqual(["blue", true]);
  takeBack();
  expect([colour(), cache.isAssumed(cache.get(ref)!)]).toEqual(["red", false]);

  const tooLate = cache.assume(version("2", "blue"));
  cache.applyWatchEvent(version("3", "green"), false);
  tooLate();
  expect(colour()).toBe("green");
});

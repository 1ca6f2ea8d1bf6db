import type { Secret } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import { keyOf, refOf } from "../kube/objects.ts";
import { allows, grantFor, sourceOf } from "./consent.ts";
import { decide, isInCycle } from "./link.ts";

const to = (value: string, word = "propagation") => ({ [`to.${word}.crossplane.io/any`]: value });
const from = (name: string, word = "propagation") => ({
  [`from.${word}.crossplane.io/namespace`]: "ns",
  [`from.${word}.crossplane.io/name`]: name,
});
const secret = (name: string, annotations: Record<string, string>, more: Secret = {}): Secret => ({
  metadata: { namespace: "ns", name, annotations },
  ...more,
});

test.each([
  ["default", "some-claim-secret", "ec472a82"],
  ["default", "db-112", "864d"],
])("the grant for %s/%s has Crossplane's suffix", (namespace, name, suffix) => {
  expect(grantFor({ namespace, name })).toBe(`to.propagation.crossplane.io/${suffix}=${namespace}/${name}`);
});

test("only a value that names the target is consent, in either spelling", () => {
  const grants = [
    to("ns/b"),
    to("ns/b", "propagate"),
    to("true"),
    to("ns/bb"),
    { "to.propagation.crossplane.io.evil/x": "ns/b" },
  ];
  expect(grants.map((each) => allows(secret("a", each), { namespace: "ns", name: "b" }))).toEqual([
    true,
    true,
    false,
    false,
    false,
  ]);
});

test("a target names exactly one source", () => {
  expect(sourceOf(secret("b", { ...from("a"), ...from("a", "propagate") }))).toEqual({
    source: { namespace: "ns", name: "a" },
  });
  expect(sourceOf(secret("b", { ...from("a"), ...from("z", "propagate") }))).toHaveProperty("problem");
  expect(sourceOf(secret("b", { "from.propagation.crossplane.io/name": "a" }))).toHaveProperty("problem");
});

const source = secret("a", to("ns/b"), { data: { x: "MQ==", y: "" } });
const decision = (given: Secret | undefined, more?: Secret) =>
  decide(given, secret("b", from("a"), more), { namespace: "ns", name: "a" });

test("data is copied when it differs, and only then", () => {
  expect([decision(source), decision(source, { data: { y: "", x: "MQ==" }, immutable: true })]).toEqual([
    { data: source.data },
    "in step",
  ]);
});

test("an absent source and an unwilling one cannot be told apart", () => {
  expect(decision(undefined)).toEqual(decision(secret("a", {})));
});

test.each([
  ["Immutable", source, { immutable: true }],
  ["ProtectedSecret", { ...source, type: "kubernetes.io/service-account-token" }, {}],
  ["ProtectedSecret", source, { type: "helm.sh/release.v1" }],
])("%s blocks a link", (reason, given, more) => {
  expect(decision(given, more)).toMatchObject({ blocked: { reason } });
});

test("the members of a cycle are in it, and what hangs off it is not", () => {
  const all = [
    secret("a", { ...from("b"), ...to("ns/b") }),
    secret("b", { ...from("a"), ...to("ns/a"), ...to("ns/c", "propagate") }),
    secret("c", from("b")),
  ];
  const find = (ref: { namespace: string; name: string }) =>
    all.find((each) => keyOf(refOf(each)) === keyOf(ref));
  expect(all.map((each) => isInCycle(each, find))).toEqual([true, true, false]);
});

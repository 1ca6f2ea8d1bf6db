import { expect, test } from "vitest";
import type { LinkEntry } from "../api/ledger-records.ts";
import { keyOf, refOf, type Stored } from "../kube/objects.ts";
import { grantKey, grantsOf, parseRef, sourceOf, withoutGrant } from "./consent-annotations.ts";
import { compareSummaries, summarize } from "./summary.ts";
import { ConflictBackoff } from "./conflict-backoff.ts";
import { evaluateLink, type LinkLookup } from "./link-policy.ts";
import { SECRETS } from "./shared-kinds.ts";

const TO = "to.propagation.crossplane.io";
const to = (value: string, word = "propagation") => ({ [`to.${word}.crossplane.io/any`]: value });
const from = (name: string, word = "propagation") => ({
  [`from.${word}.crossplane.io/namespace`]: "ns",
  [`from.${word}.crossplane.io/name`]: name,
});
const secret = (name: string, annotations: Record<string, string>, namespace = "ns"): Stored => ({
  metadata: { namespace, name, annotations, uid: name, resourceVersion: "1" },
});

function reasons(
  secrets: Stored[],
  { enrolled = ["ns"], history = {} }: { enrolled?: string[]; history?: Record<string, LinkEntry> } = {},
) {
  const lookup: LinkLookup = {
    kind: SECRETS,
    acceptancesOf: () => [],
    receiverOf: () => undefined,
    receivingNamespaces: () => [],
    wasRestored: () => false,
    object: (ref) => secrets.find((each) => keyOf(refOf(each)) === keyOf(ref)),
    propagationsOf: () => [],
    propagationsFor: () => [],
    access: () => "known",
    identityOf: () => undefined,
    isEnrolled: (namespace) => enrolled.includes(namespace),
    linkEntryOf: (_, target) => history[keyOf(target)],
  };
  return secrets
    .map((each) => evaluateLink(each, lookup))
    .map((decision) => (decision?.outcome === "blocked" ? decision.reason : decision?.outcome));
}

test.each([
  ["default/some-claim-secret", "ec472a82"],
  ["default/db-112", "864d"],
  ["tenant-97018/db", "6ddbaa63"],
])("the grant for %s has Crossplane's suffix", (target, suffix) => {
  expect(grantKey(parseRef(target)!)).toBe(`${TO}/${suffix}`);
});

test("a grant key that another target uses is not overwritten", () => {
  const taken = { [`${TO}/1a47e90b`]: "ab/c" };
  expect(["ab/c", "a/bc"].map((target) => grantKey(parseRef(target)!, taken))).toEqual([
    `${TO}/1a47e90b`,
    `${TO}/1a47e90b-2`,
  ]);
});

const FORMS: [string, Record<string, string>][] = [
  ["a value", to("ns/b")],
  ["the other spelling", to(" ns/b ", "propagate")],
  ["a plain key", { [`${TO}/ns-b`]: "true" }],
  ["the list", { [TO]: "ns/b,, ns/b" }],
  [
    "the one-to-one form",
    { "crossplane.io/propagate-to-namespace": "ns", "crossplane.io/propagate-to-name": "b" },
  ],
];

test.each(FORMS)("%s is consent, and can be removed", (_, grant) => {
  expect(reasons([secret("a", grant), secret("b", from("a"))])).toEqual([undefined, "allowed"]);
  expect(withoutGrant({ ...grant, other: "ns/b" }, parseRef("ns/b")!)).toMatchObject(
    Object.fromEntries(Object.keys(grant).map((key) => [key, null])),
  );
  expect(withoutGrant(grant, parseRef("ns/c")!)).toEqual({});
});

test.each([
  to("true"),
  to("ns/bb"),
  to("ns/b/c"),
  { [`${TO}.evil/x`]: "ns/b" },
  { [`${TO}/ns-b`]: "false" },
  { [TO]: "true" },
])("%o is not consent", (grant) => {
  expect(reasons([secret("a", grant), secret("b", from("a"))])).toEqual([undefined, "NoConsent"]);
});

test("a malformed item is skipped and named by its key, and the rest of a list stays", () => {
  const annotations = { [TO]: "ns/b, oops ,ns/c" };
  expect(grantsOf(secret("a", annotations))).toMatchObject({ malformed: [TO], named: { size: 2 } });
  expect(withoutGrant(annotations, parseRef("ns/b")!)).toEqual({ [TO]: "oops,ns/c" });
});

test("a plain key that could mean two targets serves neither, unless one has already received data", () => {
  const secrets = [
    secret("a", { [`${TO}/team-a-db`]: "true" }),
    secret("db", from("a"), "team-a"),
    secret("a-db", from("a"), "team"),
  ];
  const enrolled = ["ns", "team", "team-a"];
  expect(reasons(secrets, { enrolled }).slice(1)).toEqual(["Ambiguous", "Ambiguous"]);
  expect(reasons(secrets, { enrolled, history: { "team-a/db": { at: 0, pinned: true } } }).slice(1)).toEqual([
    "allowed",
    "NoConsent",
  ]);
});

test("only the same Secret that received the data is told that its source is gone", () => {
  const history = (targetUid: string) => ({
    history: { "ns/b": { at: 0, state: "served" as const, targetUid } },
  });
  expect(["b", "its predecessor"].flatMap((uid) => reasons([secret("b", from("a"))], history(uid)))).toEqual([
    "Stale",
    "NoConsent",
  ]);
});

test("a target must name exactly one source, by namespace and name", () => {
  expect(sourceOf(secret("b", { ...from("a"), ...from("a", "propagate") }))).toEqual({
    source: { namespace: "ns", name: "a" },
  });
  for (const annotations of [{ ...from("a"), ...from("c", "propagate") }, from(""), from("../a")])
    expect(sourceOf(secret("b", annotations))).toHaveProperty("problem");
});

test("links are a cycle only if each has consent, and a target of a cycle's member is not in the cycle", () => {
  const [a, b, c] = [
    secret("a", { ...from("b"), [TO]: "ns/b,ns/c" }),
    secret("b", { ...from("a"), ...to("ns/a") }),
    secret("c", from("a")),
  ];
  expect(reasons([a, b, c])).toEqual(["Cycle", "Cycle", "allowed"]);
  expect(reasons([a, secret("b", from("a"))])).toEqual(["NoConsent", "allowed"]);
});

test("content is compared by value, and protected Secrets are refused on either side", () => {
  const plain = summarize(SECRETS, { data: { a: "MQ==", b: "" } });
  expect(
    compareSummaries(SECRETS, plain, summarize(SECRETS, { data: { b: "", a: "MQ==" }, immutable: true })),
  ).toBe("equal");
  expect(compareSummaries(SECRETS, plain, summarize(SECRETS, { data: { a: "MQ==" } }))).toBe("differs");
  for (const protectedSecret of [
    { type: "helm.sh/release.v1" },
    { metadata: { name: "fission-internal-auth" } },
  ].map((each) => summarize(SECRETS, each)))
    expect([
      compareSummaries(SECRETS, protectedSecret, plain),
      compareSummaries(SECRETS, plain, protectedSecret),
    ]).toMatchObject([{ reason: "ProtectedSecret" }, { reason: "ProtectedSecret" }]);
});

test("the first resets are corrected at once and later ones with backoff, which new data or a quiet period ends", () => {
  const conflicts = new ConflictBackoff();
  let now = 0;
  const pauses = Array.from({ length: 7 }, () => {
    const pause = conflicts.delayBefore("same", now);
    conflicts.recordWrite("same", (now += pause));
    return pause;
  });
  // Each delay has a jitter of up to 25%.
  for (const [i, ms] of [0, 0, 0, 0, 5000, 10_000, 20_000].entries())
    expect(Math.abs(pauses[i]! - ms)).toBeLessThanOrEqual(ms / 4);
  expect(conflicts.delayBefore("new", now)).toBe(0);
  conflicts.recordWrite("same", (now += 600_000));
  expect(conflicts.delayBefore("same", now)).toBe(0);
});

import { describe, expect, test } from "vitest";
import type { HttpTrigger } from "../api/kinds.ts";
import { forwardedPath, internalTargets, isSpecializePath } from "./paths.ts";
import { RouteTable } from "./route-table.ts";
import { pickTarget, routeOf, type Route } from "./route.ts";

type Spec = Partial<HttpTrigger["spec"]>;

function wanted(name: string, spec: Spec, age = 0) {
  const metadata = {
    namespace: "ns",
    name,
    uid: name,
    resourceVersion: "1",
    creationTimestamp: new Date(age * 1000).toISOString(),
  };
  return routeOf(
    { metadata, spec: { functionref: { type: "name", name }, methods: ["GET"], ...spec } },
    () => true,
  );
}

/** The triggers are created in the order given. */
function tableOf(triggers: Record<string, Spec>) {
  const table = new RouteTable();
  Object.entries(triggers).forEach(([name, spec], i) =>
    table.set({ namespace: "ns", name }, wanted(name, spec, i) as Route),
  );
  const winner = (path: string, host = "", method = "GET") => {
    const match = table.match(method, host, path);
    return match && "route" in match ? match.route.trigger.name : match;
  };
  return { table, winner };
}

describe("precedence", () => {
  const { winner } = tableOf({
    wide: { prefix: "/a" },
    narrow: { prefix: "/a/b" },
    slashed: { prefix: "/s/" },
    exact: { relativeurl: "/a/b/c" },
    template: { relativeurl: "/a/{x}/{y:c|d}" },
    spanning: { relativeurl: "/{lang:[a-z]{2}}/files/{path:.+}" },
    hosted: { prefix: "/a", host: "shop.example" },
    post: { relativeurl: "/a/b/c", methods: [], method: "POST" },
  });

  test.each([
    ["/a", "wide"],
    ["/a/", "wide"],
    ["/ab", undefined],
    ["/a/bb", "wide"],
    ["/a/b/e", "narrow"],
    ["/a/b/c", "exact"],
    ["/a/b/c/", "narrow"],
    ["/a/b/d", "template"],
    ["/a/z/cd", "wide"],
    ["/s", undefined],
    ["/s/x", "slashed"],
    ["/en/files/x/y", "spanning"],
    ["/eng/files/x", undefined],
  ])("%s goes to %s", (path, name) => expect(winner(path)).toBe(name));

  test("a host outranks an exact path, and a method chooses between equals", () => {
    expect([
      winner("/a/b/c", "shop.example"),
      winner("/a/b/c", "other"),
      winner("/a/b/c", "", "POST"),
    ]).toEqual(["hosted", "exact", "post"]);
    expect(winner("/a/b/c", "", "PUT")).toEqual({ allow: ["GET", "POST"] });
  });

  test("an older template is not undercut by a newer literal", () => {
    expect(tableOf({ old: { relativeurl: "/u/{id}" }, new: { relativeurl: "/u/me" } }).winner("/u/me")).toBe(
      "old",
    );
  });
});

test("of two that clash the later is shadowed, until the earlier goes", () => {
  const { table, winner } = tableOf({
    z: { relativeurl: "/{a}" },
    y: { relativeurl: "/{b}", methods: ["GET", "PUT"] },
  });
  const [first, second] = [
    { namespace: "ns", name: "z" },
    { namespace: "ns", name: "y" },
  ];
  expect([table.shadowOf(first), table.shadowOf(second)?.trigger]).toEqual([undefined, first]);
  expect(table.set(first, undefined)).toContainEqual(second);
  expect(winner("/x")).toBe("y");
  table.set(second, undefined);
  expect(winner("/x")).toBeUndefined();
});

test.each([
  "/{a",
  "/a}",
  "/{}",
  "/{a b}",
  "/{a}/{A}",
  "/{a:(}",
  "/{a:x)|(.*}",
  "/{a:(?=x)}",
  `/{a:${"(?:.?){1000}".repeat(40)}}`,
  "/{a:(.{30}){30}x(.{30}){30}}",
])("the template %s is refused", (relativeurl) =>
  expect(wanted("a", { relativeurl })).toMatchObject({ reason: "InvalidRouteTemplate" }),
);

test("an expression that would make a backtracking engine hang just fails to match", () => {
  expect(tableOf({ a: { relativeurl: "/{a:(x+)+y}" } }).winner(`/${"x".repeat(200)}`)).toBeUndefined();
});

test("weights are shares", () => {
  const route = wanted("a", {
    relativeurl: "/a",
    functionref: { type: "function-weights", functionweights: { no: 0, a: 1, b: 3 } },
  });
  expect([0, 0.24, 0.25, 0.999].map((random) => pickTarget(route as Route, random)?.name)).toEqual([
    "a",
    "a",
    "b",
    "b",
  ]);
});

test.each([
  ["/a", "/a", "/"],
  ["/a", "/a/b%2Fc", "/b%2Fc"],
  ["/a/", "/a/b", "/b"],
  ["/ä b", "/%C3%A4%20b/x", "/x"],
])("the prefix %s leaves of %s: %s", (prefix, path, rest) => {
  expect(forwardedPath(wanted("a", { prefix }) as Route, path)).toBe(rest);
});

test.each([
  "/specialize",
  "/v2/specialize/",
  "/V2/Specialize",
  "//v2/./specialize",
  "/x/../specialize",
  "/%73pecialize",
  "/v2%2Fspecialize",
  "/specialize;x",
  "/specialize#x",
  "/specialize.json",
])("%s is never forwarded", (path) => expect(isSpecializePath(path)).toBe(true));

test("other paths that mention it are", () => {
  expect(["/", "/specialized", "/a/specialize"].filter(isSpecializePath)).toEqual([]);
});

test("an internal path names a tenant's function, or else one in default", () => {
  expect(internalTargets("/fission-function/a/b/c")).toEqual([
    { fn: { namespace: "a", name: "b" }, rest: "/c" },
    { fn: { namespace: "default", name: "a" }, rest: "/b/c" },
  ]);
});

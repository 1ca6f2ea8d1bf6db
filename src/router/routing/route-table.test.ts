import { describe, expect, test, vi } from "vitest";
import { range } from "../../../test/support/load.ts";
import { refTo, routeTable, routeFor, type Spec } from "../../../test/support/routes.ts";
import { internalTargets, isSpecializePath, splitPath } from "../server/paths.ts";
import { pickTarget, type Route } from "./route.ts";

const RESERVED = { outcome: "reserved" };
const notAllowed = (allow: string[]) => ({ outcome: "method-not-allowed", allow });

function tableOf(triggers: Record<string, Spec>, inherited = 0) {
  const table = routeTable(triggers, inherited);
  const winner = (path: string, host = "", method = "GET") => {
    const match = table.match(method, host, path);
    return match?.outcome === "matched" ? match.route.trigger.name : match;
  };
  const conflict = (trigger: string) => {
    const found = table.conflictOf(table.get(refTo(trigger))!);
    return found?.type === "taken"
      ? `${found.method} to ${found.by.oldestRoute(found.method)?.trigger.name ?? `tenant ${found.by.tenant}`}`
      : found?.type;
  };
  return { table, winner, conflict };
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

  test("a host outranks an exact path, and the method decides between equal routes", () => {
    expect([
      winner("/a/b/c", "shop.example"),
      winner("/a/b/c", "other"),
      winner("/a/b/c", "", "POST"),
    ]).toEqual(["hosted", "exact", "post"]);
    expect(winner("/a/b/c", "", "PUT")).toEqual(notAllowed(["GET", "POST"]));
  });

  test("an older template wins against a newer literal path", () => {
    expect(tableOf({ old: { relativeurl: "/u/{id}" }, new: { relativeurl: "/u/me" } }).winner("/u/me")).toBe(
      "old",
    );
  });
});

test("of two conflicting routes, the newer loses their common methods until the older is deleted", () => {
  const { table, winner, conflict } = tableOf({
    z: { relativeurl: "/{a:[a-z]}" },
    y: { relativeurl: "/{b:[a-z]}", methods: ["GET", "PUT"] },
  });
  expect([conflict("z"), conflict("y"), winner("/x"), winner("/x", "", "PUT")]).toEqual([
    undefined,
    "GET to z",
    "z",
    "y",
  ]);
  table.set(refTo("z"), undefined);
  expect([winner("/x"), conflict("y")]).toEqual(["y", undefined]);
  table.set(refTo("y"), undefined);
  expect(winner("/x")).toEqual(RESERVED);
});

describe("between tenants", () => {
  test.each<[string, Spec, string, string?]>([
    ["an exact path", { relativeurl: "/shop/pay" }, "/shop/pay"],
    ["a longer prefix", { prefix: "/shop/pay" }, "/shop/pay/now"],
    ["a template", { relativeurl: "/shop/{id:[0-9]+}" }, "/shop/7"],
    ["a host", { prefix: "/shop", host: "shop.example" }, "/shop/pay", "shop.example"],
  ])("%s takes no request from an older route, and has a conflict", (_, spec, path, host) => {
    const { winner, conflict } = tableOf({ "a/shop": { prefix: "/shop" }, "b/thief": spec });
    expect([winner(path, host), conflict("b/thief"), conflict("a/shop")]).toEqual([
      "shop",
      "GET to shop",
      undefined,
    ]);
  });

  test("a prefix that lies entirely under an older template has a conflict", () => {
    const { conflict } = tableOf({
      "a/api": { relativeurl: "/api/{rest:.*}" },
      "a/one": { relativeurl: "/one/{x}" },
      "b/under": { prefix: "/api/b" },
      "b/beside": { prefix: "/one" },
    });
    expect([conflict("b/under"), conflict("b/beside")]).toEqual(["GET to api", undefined]);
  });

  test("a tenant's losing templates are not tried on the requests that they have lost", () => {
    const losers = Array.from({ length: 100 }, (_, i): [string, Spec][] => [
      [`b/same-${i}`, { relativeurl: "/{x}" }],
      [`b/other-${i}`, { relativeurl: `/{x:${i}|.*}/` }],
    ]);
    const { table, winner } = tableOf({
      "a/pay": { relativeurl: "/pay" },
      ...Object.fromEntries(losers.flat()),
    });
    const spyOn = (prefix: string) =>
      Array.from({ length: 100 }, (_, i) =>
        vi.spyOn(table.get(refTo(`b/${prefix}-${i}`))!.template!, "match"),
      );
    const [same, other] = [spyOn("same"), spyOn("other")];
    const tried = (spies: typeof same) => spies.filter((spy) => spy.mock.calls.length > 0).length;
    expect([winner("/pay"), tried(same), tried(other)]).toEqual(["pay", 0, 0]);
    expect([winner("/else"), tried(same)]).toEqual(["same-0", 1]);
  });

  test("a later route that overlaps in part is served in the rest", () => {
    const { winner, conflict } = tableOf({
      "a/shop": { prefix: "/shop" },
      "b/pages": { relativeurl: "/{site}/about" },
    });
    expect([winner("/shop/about"), winner("/blog/about"), conflict("b/pages")]).toEqual([
      "shop",
      "pages",
      undefined,
    ]);
  });

  test("a later, wider route takes what is left, and cannot be narrowed to take more", () => {
    const { winner, conflict } = tableOf({
      "a/pay": { prefix: "/shop/pay" },
      "b/shop": { prefix: "/shop" },
      "b/thief": { relativeurl: "/shop/pay/card" },
    });
    expect([winner("/shop/x"), winner("/shop/pay/card"), conflict("b/shop")]).toEqual([
      "shop",
      "pay",
      undefined,
    ]);
  });

  test("routes from Fission keep their requests, even against the tenant with the oldest route", () => {
    const triggers = {
      "a/shop": { prefix: "/shop" },
      "b/pay": { prefix: "/shop/pay" },
      "a/new": { prefix: "/shop/pay/card" },
    };
    const { winner, conflict } = tableOf(triggers, 2);
    expect([winner("/shop/pay/card"), conflict("b/pay"), conflict("a/new")]).toEqual([
      "pay",
      undefined,
      "GET to pay",
    ]);
  });
});

test.each(["b.example:8080", "B.Example.", "b.example.:80"])("the host %s is b.example", (host) => {
  const { winner } = tableOf({
    "b/login": { relativeurl: "/login", host: "b.example" },
    "a/any": { relativeurl: "/login" },
  });
  expect([winner("/login", host), winner("/login", "[::1]:8080")]).toEqual(["login", "any"]);
});

describe.each<[string, Spec]>([
  ["a catch-all", { relativeurl: "/{any:.*}" }],
  ["the prefix /", { prefix: "/" }],
  ["a template", { relativeurl: "/bank/{x:.*}" }],
  ["a prefix", { prefix: "/bank" }],
])("when another tenant has %s, a path still belongs to its tenant", (_, wide) => {
  const pay = { relativeurl: "/bank/pay" };
  const start = () => tableOf({ "bank/pay": pay, "site/all": { ...wide, methods: ["GET", "POST"] } });

  test("for all methods", () => {
    const { winner, conflict } = start();
    expect([winner("/bank/pay", "", "POST"), winner("/bank/else", "", "POST"), conflict("site/all")]).toEqual(
      [notAllowed(["GET"]), "all", undefined],
    );
  });

  test("while its Function is missing", () => {
    const { table, winner } = start();
    table.set(refTo("bank/pay"), { ...table.get(refTo("bank/pay"))!, targets: [] });
    expect([winner("/bank/pay"), table.size]).toEqual([RESERVED, 1]);
  });

  test("after its route is deleted, and for a new route on it, until it is released", () => {
    const { table, winner } = start();
    const bucket = table.bucketOf("bank", table.get(refTo("bank/pay"))!)!;
    table.set(refTo("bank/pay"), undefined);
    expect(winner("/bank/pay")).toEqual(RESERVED);
    table.set(refTo("bank/renamed"), routeFor("bank/renamed", { ...pay, methods: ["POST"] }, 9) as Route);
    table.release(bucket);
    expect([winner("/bank/pay", "", "POST"), winner("/bank/pay")]).toEqual(["renamed", notAllowed(["POST"])]);
    table.set(refTo("bank/renamed"), undefined);
    table.release(bucket);
    expect(winner("/bank/pay")).toBe("all");
  });
});

test.each([0, 1])("a catch-all blocks no new route of another tenant (sharedBefore %i)", (sharedBefore) => {
  const { table, winner, conflict } = tableOf({
    "site/all": { relativeurl: "/{any:.*}", methods: ["GET", "POST"] },
    "bank/pay": { relativeurl: "/bank/pay" },
    "bank/home": { relativeurl: "/{page}", host: "bank.example" },
  });
  table.sharedBefore = sharedBefore;
  expect([winner("/bank/pay"), winner("/x", "bank.example"), winner("/x")]).toEqual(["pay", "home", "all"]);
  expect(winner("/bank/pay", "", "POST")).toEqual(notAllowed(["GET"]));
  expect(["site/all", "bank/pay", "bank/home"].map(conflict)).toEqual([undefined, undefined, undefined]);
});

test("when a tenant deletes a route, its own wider route gets the path at once", () => {
  const { table, winner } = tableOf({ "a/one": { relativeurl: "/a/1" }, "a/all": { prefix: "/a" } });
  table.set(refTo("a/one"), undefined);
  expect(winner("/a/1")).toBe("all");
});

describe("routes that shared a path before sharedBefore", () => {
  const routes: Record<string, Spec> = {
    "a/get": { relativeurl: "/x/y" },
    "b/post": { relativeurl: "/x/y", methods: ["POST"] },
    "c/preflights": { relativeurl: "/{any:.*}", methods: ["OPTIONS"] },
    "d/site": { prefix: "/", methods: ["GET", "PUT"] },
    "e/new": { relativeurl: "/x/y", methods: ["DELETE"] },
  };

  test("still share it, but not with a new route or with a catch-all that only lists more methods", () => {
    const { table, winner, conflict } = tableOf(routes);
    table.sharedBefore = 4;
    const refused = notAllowed(["GET", "POST", "OPTIONS"]);
    expect(["GET", "POST", "OPTIONS", "PUT", "DELETE"].map((each) => winner("/x/y", "", each))).toEqual([
      ...["get", "post", "preflights"],
      ...[refused, refused],
    ]);
    expect([conflict("b/post"), conflict("e/new")]).toEqual([undefined, "DELETE to tenant a"]);
  });

  test("keep their method when they are recreated", () => {
    const { table, winner } = tableOf(routes);
    table.sharedBefore = 4;
    table.set(refTo("b/post"), undefined);
    table.set(refTo("b/again"), routeFor("b/again", routes["b/post"]!, 9) as Route);
    expect(winner("/x/y", "", "POST")).toBe("again");
  });

  test("keep all their requests if Fission served them", () => {
    expect(tableOf(routes, 9).winner("/x/y", "", "PUT")).toBe("site");
  });
});

describe("what a tenant owns", () => {
  const { table, winner, conflict } = tableOf({
    "b/all": { relativeurl: "/{any:.*}" },
    "b/squat": { relativeurl: "/shop/pay" },
    "a/pay": { relativeurl: "/shop/pay" },
    "c/inner": { prefix: "/shop/partner" },
    "c/site": { prefix: "/shop" },
  });
  table.claims.set("a", [{ host: "", path: "/shop" }]);
  table.claims.set("c", [
    { host: "", path: "/shop/partner" },
    { host: "c.example", path: "" },
    { host: "*.c.example", path: "" },
  ]);

  test.each([
    ["", "/shop/pay", "pay"],
    ["", "/shop", undefined],
    ["", "/shop/other", undefined],
    ["", "/shopping", "all"],
    ["", "/shop/partner/x", "inner"],
    ["c.example", "/shop/pay", "site"],
    ["c.example", "/other", undefined],
    ["c.example.:8080", "/other", undefined],
    ["x.y.c.example", "/other", undefined],
    ["abc.example", "/other", "all"],
  ])("%s%s goes to %s", (host, path, name) => expect(winner(path, host)).toBe(name));

  test("another tenant's route that lies entirely in it has a conflict", () => {
    expect(["b/squat", "a/pay", "b/all"].map(conflict)).toEqual(["not-owned", undefined, undefined]);
  });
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
])("the template %s is rejected", (relativeurl) =>
  expect(routeFor("a", { relativeurl })).toMatchObject({ reason: "InvalidRouteTemplate" }),
);

test("an expression that would make a backtracking engine hang just fails to match", () => {
  expect(tableOf({ a: { relativeurl: "/{a:(x+)+y}" } }).winner(`/${"x".repeat(200)}`)).toBeUndefined();
});

describe("the work of one lookup", () => {
  const many = (count: number, url: (i: number) => string): Record<string, Spec> =>
    Object.fromEntries(range(0, count).map((i) => [`a/t${i}`, { relativeurl: url(i) }]));

  function lookUp(triggers: Record<string, Spec>, path: string) {
    const { table, winner } = tableOf(triggers);
    const spies = Object.keys(triggers)
      .filter((name) => name.startsWith("a/"))
      .map((name) => vi.spyOn(table.get(refTo(name))!.template!, "match"));
    return { winner: winner(path), runs: spies.flatMap((spy) => spy.mock.calls).length };
  }

  test("a large expression is not run on a long path, and still is on a short one", () => {
    const heavy = many(1, () => `/{x:${"(.*)".repeat(190)}}`);
    expect(lookUp(heavy, `/${"a".repeat(4000)}`)).toEqual({ winner: undefined, runs: 0 });
    expect(lookUp(heavy, "/abc")).toEqual({ winner: "t0", runs: 1 });
  });

  test.each([
    ["/f/{user:[a-z0-9-]{1,63}}/{path:.*}", `/f/someone/${"a/".repeat(2000)}`],
    ["/{sum:[0-9a-f]{64}}/{signature}", `/${"0".repeat(64)}/${"a".repeat(4000)}`],
    [
      "/{kind:[a-z]{1,200}}/a-long-fixed-part-between-two-variables/{key}.json",
      `/a/a-long-fixed-part-between-two-variables/${"a".repeat(4000)}.json`,
    ],
  ])("counts an expression against its own segment only: %s", (url, path) => {
    expect(
      lookUp(
        many(1, () => url),
        path,
      ).winner,
    ).toBe("t0");
  });

  test("treats one repeated class as cheap from a fixed start, and not after another variable", () => {
    const path = `/${"a".repeat(400)}`;
    const winnerOf = (url: string) =>
      lookUp(
        many(1, () => url),
        path,
      ).winner;
    expect(["/{key:[a-z]{1,400}}", "/{lead}{key:[a-z]{1,400}}"].map(winnerOf)).toEqual(["t0", undefined]);
  });

  test.each([".+", "(?s).+", "[^x]+", "\\S+", "[+-9a-z]+", "a/b", "(?i)A\\x2fB", "\\PN+"])(
    "knows that %s can take a slash",
    (pattern) => {
      expect(
        lookUp(
          many(1, () => `/{x:${pattern}}/{y}`),
          "/a/b/c",
        ).winner,
      ).toBe("t0");
    },
  );

  test("does not grow with a tenant's expensive templates, which do not use other tenants' steps", () => {
    const among = (count: number) =>
      lookUp(
        { ...many(count, (i) => `/{x:(?:.*a){50}b${i}}`), "b/mine": { relativeurl: "/{x}" } },
        `/${"a".repeat(200)}`,
      );
    expect(among(200)).toEqual(among(20));
    expect(among(20).winner).toBe("mine");
  });

  test.each<[string, (i: number) => string, boolean]>([
    ["earlier catch-alls", (i) => `/{org}/r${i}`, true],
    ["earlier templates under the same segment", (i) => `/api/{x:.*}/r${i}/{y}`, true],
    ["earlier templates that differ inside a segment", (i) => `/api/{x}/{y}-r${i}`, true],
    ["later templates that differ only in their expressions", (i) => `/api/{x}/{y:[a-z]+${i}}`, false],
  ])("does not grow with another tenant's %s", (_, url, areEarlier) => {
    const mine = { "b/mine": { relativeurl: "/api/users/{id}" } };
    const theirs = many(200, url);
    const { table, winner } = tableOf(areEarlier ? { ...theirs, ...mine } : { ...mine, ...theirs });
    const spies = Object.keys(theirs).map((name) => vi.spyOn(table.get(refTo(name))!.template!, "costOf"));
    expect(winner("/api/users/7")).toBe("mine");
    expect(spies.flatMap((spy) => spy.mock.calls).length).toBeLessThanOrEqual(2);
  });

  test("is not repeated for a path, where earlier templates differ only in their expressions", () => {
    const theirs = many(50, (i) => `/api/{x:[a-z]+${i}}`);
    const { table, winner } = tableOf({ ...theirs, "b/mine": { relativeurl: "/api/users" } });
    const spy = vi.spyOn(table.get(refTo("a/t0"))!.template!, "costOf");
    expect([winner("/api/users"), winner("/api/users"), spy.mock.calls.length]).toEqual(["mine", "mine", 1]);
    table.set(refTo("b/mine"), undefined);
    expect(winner("/api/users")).toEqual(RESERVED);
  });

  test("leaves room for thousands of ordinary templates, and for the longest path", () => {
    expect(
      lookUp(
        many(2000, (i) => `/api/{id:[0-9]+}/r${i}/{part}`),
        "/api/7/r1999/x",
      ),
    ).toEqual({ winner: "t1999", runs: 1 });
    expect(
      lookUp(
        many(1, () => "/files/{user}/{path:.*}"),
        `/files/u/${"a".repeat(4000)}`,
      ).winner,
    ).toBe("t0");
  });
});

test("functions are picked in proportion to their weights", () => {
  const route = routeFor("a", {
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
])("with the prefix %s, the path %s is forwarded as %s", (prefix, path, rest) => {
  expect(splitPath(routeFor("a", { prefix }) as Route, path).path).toBe(rest);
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

test("other paths that contain the word specialize are forwarded", () => {
  expect(["/", "/specialized", "/a/specialize"].filter(isSpecializePath)).toEqual([]);
});

test("an internal path names a tenant's function, or else one in default", () => {
  expect(internalTargets("/fission-function/a/b/c")).toEqual([
    { fn: { namespace: "a", name: "b" }, rest: "/c" },
    { fn: { namespace: "default", name: "a" }, rest: "/b/c" },
  ]);
});

import fc from "fast-check";
import { expect, test } from "vitest";
import { routeTable, triggerWith, type Spec } from "../../../test/support/routes.ts";
import { decodePath } from "../server/paths.ts";
import { ProtectedPaths } from "./protected-paths.ts";

const auth = { type: "key" } as const;
const API: Spec = { prefix: "/api", methods: ["GET", "HEAD", "POST"] };

/** Returns a function that names the route that gets a request, or says that the request is refused. */
function router(served: Record<string, Spec>, unserved: Record<string, Spec> = {}) {
  const [table, paths] = [routeTable(served), new ProtectedPaths()];
  for (const [name, spec] of Object.entries({ ...served, ...unserved }))
    paths.update(triggerWith(name, spec), false);
  const routeOf = (path: string, method = "GET", host = "") => {
    const found = table.match(method, host, decodePath(path)!);
    if (found?.outcome !== "matched") return "none";
    return paths.forbids(found.route, { method, headers: { host } }, path)
      ? "refused"
      : found.route.trigger.name;
  };
  return Object.assign(routeOf, { paths });
}

test.each([
  ["/api/admin/users", "admin"],
  ["/api/%61dmin", "admin"],
  ["/api/admin/A//b;c", "admin"],
  ["/api/administrator", "api"],
  ["/api//Public/a.b/..c", "api"],
  ...[
    "/api//admin",
    "/api/ADMIN/x",
    "/api/admin;x=1/y",
    "/api/admin#x",
    "/api/\\admin",
    "/api/admin\\x",
    "/api/;/admin",
  ].map((path) => [path, "refused"]),
  ...[
    "/api/x/../admin",
    "/api/../admin",
    "/api/./admin",
    "/api/x/%2E%2e/admin",
    "/api/x/..;/admin",
    "/api/x\\..\\admin",
  ].map((path) => [path, "refused"]),
])("beside the open prefix /api, %s is for: %s", (path, expected) => {
  expect(router({ api: API, admin: { prefix: "/api/admin", auth } })(path)).toBe(expected);
});

test.each<[string, Spec, string]>([
  ["an exact path", { relativeurl: "/api/a" }, "/api/a"],
  ["an exact path, with a final slash", { relativeurl: "/api/a" }, "/api/a/"],
  ["a prefix with a final slash", { prefix: "/api/a/" }, "/api/a"],
  ["the same prefix", { prefix: "/api" }, "/api/x"],
  ["a path with other characters", { relativeurl: "/api/É b" }, "/api/%C3%A9%20B"],
  ["a template", { relativeurl: "/api/Users/{id:[A-Z]+}" }, "/api/users/X"],
  ["an invalid template", { relativeurl: "/api/users/{id:(}" }, "/api/users/1"],
  ["a template with an open brace", { relativeurl: "/api/users/{id" }, "/api/users/1"],
  ["a prefix with a variable", { prefix: "/api/users/{id}" }, "/api/users/1"],
  [
    "a template, on a path too long to match",
    { relativeurl: "/api/a/{rest:.*}" },
    `/api/a/${"x".repeat(5000)}`,
  ],
  ["a segment that is too long to match", { relativeurl: "/api/a/{id}" }, `/api/a/${"x".repeat(5000)}`],
  ["no method", { relativeurl: "/api/a", methods: [] }, "/api/a"],
])("a protected trigger that is not served keeps its requests from other routes: %s", (_, spec, path) => {
  expect(router({ api: API }, { p: { ...spec, auth } })(path)).toBe("refused");
  expect(router({ api: API }, { p: spec })(path)).toBe("api");
  expect(router({ api: API }, { "other/p": { ...spec, auth } })(path)).toBe("api");
});

test("the key of a wider route does not open a narrower one that is not served", () => {
  const routeOf = router({ api: { ...API, auth } }, { admin: { prefix: "/api/admin", auth } });
  expect([routeOf("/api/x"), routeOf("/api/admin")]).toEqual(["api", "refused"]);
});

test("an open route keeps the methods, hosts and narrower paths that the protected route does not have", () => {
  const routeOf = router({
    api: API,
    write: { relativeurl: "/api/items", methods: ["POST"], auth },
    admin: { prefix: "/api/admin", auth },
    login: { relativeurl: "/api/admin/login" },
    hosted: { prefix: "/api/h", host: "a.example", auth },
  });
  expect([routeOf("/api/items"), routeOf("/api/items", "POST")]).toEqual(["api", "write"]);
  expect([routeOf("/api/admin/login"), routeOf("/api/admin", "HEAD")]).toEqual(["login", "refused"]);
  expect([routeOf("/api/H", "GET", "b.example"), routeOf("/api/H", "GET", "A.example:80")]).toEqual([
    "api",
    "refused",
  ]);
});

test("age does not let an open route take a protected route's requests", () => {
  const [template, exact] = [{ relativeurl: "/u/{id}" }, { relativeurl: "/u/admin" }];
  expect(router({ open: template, p: { ...exact, auth } })("/u/admin")).toBe("p");
  expect(router({ open: { relativeurl: "/u/{id:.+}" }, p: { ...template, auth } })("/u/1")).toBe("p");
  expect(router({ p: { ...template, auth }, open: exact })("/u/admin")).toBe("open");
  expect(router({ open: exact, p: { ...exact, auth } })("/u/admin")).toBe("refused");
});

test("a path is free again when its trigger moves, is opened or is deleted", () => {
  const routeOf = router({ api: API }, { p: { relativeurl: "/api/a", auth } });
  routeOf.paths.update(triggerWith("p", { relativeurl: "/api/b", auth }), false);
  expect([routeOf("/api/a"), routeOf("/api/b")]).toEqual(["api", "refused"]);
  routeOf.paths.update(triggerWith("p", { relativeurl: "/api/b", auth: { type: "none" } }), false);
  expect(routeOf("/api/b")).toBe("api");
  routeOf.paths.update(triggerWith("p", { relativeurl: "/api/b", auth }), false);
  routeOf.paths.update(triggerWith("p", { relativeurl: "/api/b", auth }), true);
  expect(routeOf("/api/./b")).toBe("api");
});

test("no path that the open route gets is below the protected prefix for a function that parses it as a URL", () => {
  const routeOf = router({ api: API, admin: { prefix: "/api/admin", auth } });
  const part = fc.constantFrom(
    "/",
    "/",
    "admin",
    "Admin",
    "%61dmin",
    ".",
    "..",
    "%2e",
    "%2F",
    "\\",
    "#",
    "x",
    "api",
  );
  fc.assert(
    fc.property(fc.array(part, { maxLength: 7 }), (parts) => {
      const path = `/api/${parts.join("")}`;
      const seen = decodeURIComponent(new URL(`http://localhost${path}`).pathname);
      if (/^\/api\/+admin(\/|$)/i.test(seen)) expect(routeOf(path), path).not.toBe("api");
    }),
    { seed: 23, numRuns: 5000 },
  );
});

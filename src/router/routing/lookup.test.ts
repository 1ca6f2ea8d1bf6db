/**
 * Compares the route table, on random routes, with simple implementations of its rules that try every route.
 */

import fc from "fast-check";
import { expect, test } from "vitest";
import { refTo, routeTable, type Spec } from "../../../test/support/routes.ts";
import type { Route } from "./route.ts";
import { compileTemplate } from "./path-template.ts";

const RUNS = { seed: 19, numRuns: 150 };
const METHODS = ["GET", "POST", "PUT"] as const;

const pathOf = (...segments: string[]) =>
  fc
    .array(fc.constantFrom(...segments), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.map((part, i) => `/${part.replace("{v", `{v${i}`)}`).join(""));
const place = fc.oneof(
  pathOf("a", "b", "abcde", "{v}", "a{v}", "{v}e", "{v:.*}", "{v:[ab]}").map((relativeurl) => ({
    relativeurl,
  })),
  pathOf("a", "b", "abcde", "").map((prefix) => ({ prefix })),
);
const trigger = fc.record({
  tenant: fc.constantFrom("x", "y", "z"),
  place,
  host: fc.constantFrom("", "", "h"),
  methods: fc.subarray([...METHODS], { minLength: 1 }),
});
const request = fc.tuple(
  fc.constantFrom(...METHODS),
  fc.constantFrom("", "h"),
  pathOf("a", "b", "abcde", ""),
);
const cases = fc.tuple(
  fc.array(trigger, { maxLength: 25, size: "max" }),
  fc.array(request, { minLength: 20 }),
);

const rank = ({ host, kind, path }: Route) => (host ? 200 : 0) + (kind === "exact" ? 100 : path.length);
const tenantOf = (route?: Route) => route?.trigger.namespace;

function fits({ host, kind, path, template }: Route, asked: { host: string; path: string }): boolean {
  if (host && host !== asked.host) return false;
  if (template) return template.match(asked.path) !== undefined;
  return asked.path === path || (kind === "prefix" && asked.path.startsWith(path.replace(/\/?$/, "/")));
}

/**
 * Runs a property. `expected` gets the matching routes, oldest first, and returns `null` to skip a request.
 */
function check(
  areFromFission: boolean,
  sharedBefore: number,
  expected: (fitting: Route[], method: string) => Route | undefined | null,
) {
  const property = fc.property(cases, ([triggers, requests]) => {
    const specs = triggers.map(({ tenant, place, ...spec }, i): [string, Spec] => [
      `${tenant}/t${i}`,
      { ...place, ...spec },
    ]);
    const table = routeTable(Object.fromEntries(specs), areFromFission ? specs.length : 0);
    table.sharedBefore = sharedBefore;
    const routes = specs.map(([name]) => table.get(refTo(name))!);
    for (const [method, host, path] of requests) {
      const found = table.match(method, host, path);
      const route = expected(
        routes.filter((each) => fits(each, { host, path })),
        method,
      );
      if (route !== null)
        expect(found?.outcome === "matched" ? found.route.trigger : undefined).toEqual(route?.trigger);
    }
  });
  fc.assert(property, RUNS);
}

const mostSpecific = (routes: Route[], method: string) =>
  routes.filter((route) => route.precedence.has(method)).toSorted((a, b) => rank(b) - rank(a))[0];
const of = (routes: Route[], leader?: Route) => routes.filter((each) => tenantOf(each) === tenantOf(leader));

test("a request goes to the tenant with the oldest route of any method, and to a catch-all only if nothing else matches", () =>
  check(false, 0, (fitting, method) =>
    mostSpecific(of(fitting, fitting.find(({ isCatchAll }) => !isCatchAll) ?? fitting[0]), method),
  ));

test("routes from before sharedBefore compete for each method separately, unless they are catch-alls", () =>
  check(false, Infinity, (fitting, method) => {
    const leader = fitting.find((route) => route.precedence.has(method));
    const isOnlyCatchAlls = fitting.every(({ isCatchAll }) => isCatchAll);
    return leader?.isCatchAll && !isOnlyCatchAlls ? null : mostSpecific(of(fitting, leader), method);
  }));

test("routes that Fission served keep every request", () => check(true, 0, mostSpecific));

test("a template of whole segments matches as its expression would", () => {
  const property = fc.property(
    pathOf("a", "", "{v}", "a{v}"),
    pathOf("a", "", "ab", "b\n"),
    (url, path) =>
      void expect(compileTemplate(url).match(path)).toEqual(
        compileTemplate(`${url.replaceAll("}", ":[^/]{1,}}")}{end:x{0}}`)
          .match(path)
          ?.slice(0, -1),
      ),
  );
  fc.assert(property, RUNS);
});

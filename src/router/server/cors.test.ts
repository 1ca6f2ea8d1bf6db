import { expect, test } from "vitest";
import { startListeners } from "../../../test/support/listeners.ts";
import { Cors } from "./cors.ts";

const origin = "https://shop.example";
const corsConfig = {
  allowOrigins: [origin],
  allowHeaders: ["Authorization", "X-Mine"],
  exposeHeaders: ["X-Total"],
  allowCredentials: true,
  maxAge: "1h0.5m",
};
const preflight = (method = "GET", from = origin) => ({
  method: "OPTIONS",
  headers: { origin: from, "access-control-request-method": method },
});
const corsHeaders = ({ headers }: { headers: object }) =>
  Object.fromEntries(
    Object.entries(headers).flatMap(([name, value]) =>
      name.startsWith("access-control-") ? [[name.slice(15), value]] : [],
    ),
  );

const start = () =>
  startListeners({
    routes: {
      read: { relativeurl: "/a", corsConfig },
      write: { relativeurl: "/a", methods: ["PUT"], corsConfig: { allowOrigins: ["*"] } },
      private: { relativeurl: "/a", methods: ["POST"] },
      closed: { relativeurl: "/closed", corsConfig: {} },
      plain: { relativeurl: "/plain", methods: ["GET", "OPTIONS"] },
      broken: { relativeurl: "/broken", corsConfig, functionref: { type: "name", name: "gone" } },
    },
    pod: ({ method }, response) =>
      response.writeHead(200, { "Access-Control-Allow-Origin": "*", Vary: "Accept" }).end(method),
  });

test("the route that has the requested method responds to a preflight", async () => {
  const { router } = await start();
  const answer = await router.call("/a", preflight());
  expect([answer.status, corsHeaders(answer)]).toEqual([
    204,
    {
      "allow-origin": origin,
      "allow-credentials": "true",
      "allow-methods": "GET",
      "allow-headers": "Authorization, X-Mine",
      "max-age": "3630",
    },
  ]);
  expect(corsHeaders(await router.call("/a", preflight("PUT")))).toEqual({
    "allow-origin": "*",
    "allow-methods": "PUT",
  });
  expect(corsHeaders(await router.call("/a", preflight("DELETE")))["allow-methods"]).toBe("GET");
  expect((await router.call("/a", preflight("GET", `${origin}.test`))).status).toBe(403);
  expect((await router.call("/closed", preflight())).status).toBe(403);
});

test("a route's CORS policy does not apply to another route on the same path", async () => {
  const { router } = await start();
  const answer = await router.call("/a", preflight("POST"));
  expect([answer.status, corsHeaders(answer)]).toEqual([405, {}]);
});

test("other requests reach the function, and the trigger's headers replace its own", async () => {
  const { router } = await start();
  const allowed = await router.call("/a", { headers: { origin } });
  expect(allowed.headers.vary).toBe("Accept, Origin");
  expect(corsHeaders(allowed)).toEqual({
    "allow-origin": origin,
    "allow-credentials": "true",
    "expose-headers": "X-Total",
  });
  for (const path of ["/a", "/closed"]) {
    const answer = await router.call(path, { headers: { origin: "https://other.example" } });
    expect([answer.text, corsHeaders(answer)]).toEqual(["GET", {}]);
  }
  expect((await router.call("/a", { method: "OPTIONS" })).text).toBe("OPTIONS");
});

test("a page can read the router's errors, and a route without corsConfig is left alone", async () => {
  const { router } = await start();
  const failed = await router.call("/broken", { headers: { origin } });
  expect([failed.status, corsHeaders(failed)["allow-origin"]]).toEqual([404, origin]);
  const plain = await router.call("/plain", preflight());
  expect([plain.text, plain.headers.vary, corsHeaders(plain)]).toEqual([
    "OPTIONS",
    "Accept",
    { "allow-origin": "*" },
  ]);
});

test.each([
  [{ allowOrigins: ["https://a.example/"] }, "not an origin"],
  [{ allowOrigins: ["a.example"] }, "not an origin"],
  [{ allowOrigins: ["https://*.example"] }, "not an origin"],
  [{ allowHeaders: ["a\r\nb: c"] }, "not the name"],
  [{ maxAge: "600" }, "such as 10m"],
  [{ maxAge: "-1s" }, "such as 10m"],
  [{ maxAge: "3000000h" }, "such as 10m"],
])("%j is invalid", (config, problem) => expect(new Cors(config, []).validationError).toContain(problem));

test("a very long maxAge is invalid, and does not block the router", () => {
  expect(new Cors({ maxAge: "1".repeat(300_000) }, []).validationError).toContain("such as 10m");
});

test("the router's own paths and its internal listener reject every preflight", async () => {
  const { router, internal } = await startListeners();
  const refusal = { status: 403, headers: { vary: "Origin", "x-content-type-options": "nosniff" } };
  for (const path of ["/_version", "/router-healthz", "/readyz"]) {
    expect(await router.call(path, preflight())).toMatchObject(refusal);
    expect(await router.call(path)).toMatchObject({ status: 200, headers: { vary: "Origin" } });
  }
  expect(await internal.call("/fission-function/ns/f", preflight())).toMatchObject(refusal);
});

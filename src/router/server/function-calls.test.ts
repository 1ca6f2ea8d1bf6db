import { describe, expect, test } from "vitest";
import { jsonIn, reasonIn } from "../../../test/support/function-calls.ts";
import { keys, startListeners } from "../../../test/support/listeners.ts";
import { CALL_PATH, FUNCTION_TOKEN_HEADER } from "../../api/function-calls.ts";
import { issueFunctionToken, TOKEN_LIFETIME_MS } from "../../auth/function-tokens.ts";
import { signed } from "../../auth/sign.ts";
import { parseCallTarget } from "./function-calls.ts";

const tokenOf = (namespace: string, { key = keys("fetcher", namespace)[0], now = Date.now() } = {}) =>
  issueFunctionToken(key, { namespace, name: "caller" }, now);
const as = (token: string, headers = {}) => ({ headers: { [FUNCTION_TOKEN_HEADER]: token, ...headers } });

const routes = {
  private: { prefix: "/private", auth: { type: "tenant" as const, tenants: ["friend"] } },
  hosted: { prefix: "/hosted", host: "api.example" },
};

test.each([
  ["f", { kind: "function", name: "f", target: "/" }],
  ["f:live?a=/b", { kind: "function", name: "f:live", target: "/?a=/b" }],
  ["f/../g", { kind: "function", name: "f", target: "/../g" }],
  ["/a/b?c", { kind: "route", target: "/a/b?c" }],
  ["https://api.example/a", { kind: "route", host: "api.example", target: "/a" }],
])("parses the call %s", (text, expected) => expect(parseCallTarget(text)).toEqual(expected));

test("the called function gets the caller, but neither its token nor headers that only Cladding may set", async () => {
  const { internal, logged } = await startListeners({ routes });
  const forged = {
    "x-fission-auth-caller-function": "admin",
    "x-fission-timer-name": "t",
    authorization: "mine",
  };
  for (const name of ["f", "/private", "https://api.example/hosted"]) {
    const { text } = await internal.call(CALL_PATH + name, as(tokenOf("ns"), forged));
    const { headers } = JSON.parse(text);
    expect(headers).toMatchObject({ "x-fission-auth-caller-function": "caller", authorization: "mine" });
    expect(text + JSON.stringify(logged)).not.toMatch(/ns\/caller\/|timer/);
  }
});

test("no other client can name a caller, on either listener", async () => {
  const { internal, router } = await startListeners();
  const headers = { "X-Fission-Auth-Caller-Tenant": "ns", x_fission_auth_caller_function: "admin" };
  const request = signed({ key: keys("router-internal")[0] }, { target: "/fission-function/ns/f", headers });
  for (const { status, text } of [
    await router.call("/f", { headers }),
    await internal.call(request.target, request),
  ])
    expect([status, /caller/.test(text)]).toEqual([200, false]);
});

test("a token opens nothing but calls", async () => {
  const { internal, router } = await startListeners({ routes });
  expect(reasonIn(await internal.call("/fission-function/ns/f", as(tokenOf("ns"))))).toEqual([
    401,
    "unauthorized",
  ]);
  expect(reasonIn(await router.call("/private", as(tokenOf("ns"))))).toEqual([401, "function_required"]);
});

describe("a tenant route", () => {
  test.each([
    ["a listed tenant", tokenOf("friend"), 200, undefined],
    ["another tenant", tokenOf("stranger"), 403, "caller_not_allowed"],
    [
      "another tenant's key",
      tokenOf("ns", { key: keys("fetcher", "stranger")[0] }),
      401,
      "function_required",
    ],
    ["the storage key", tokenOf("ns", { key: keys("storagesvc", "ns")[0] }), 401, "function_required"],
    ["an expired token", tokenOf("ns", { now: Date.now() - TOKEN_LIFETIME_MS }), 401, "function_required"],
    ["a tenant that has left", tokenOf("gone"), 401, "function_required"],
    ["a suspended tenant", tokenOf("suspended"), 503, "tenant_suspended"],
  ])("answers %s", async (_, token, ...expected) => {
    const { call } = await startCalls();
    expect(reasonIn(await call("/private", token))).toEqual(expected);
  });

  test("accepts no token while internal authentication is off, and says so", async () => {
    const { call } = await startCalls({ hasKeys: false });
    const response = await call("/private", tokenOf("ns"));
    expect(reasonIn(response)).toEqual([401, "function_required"]);
    expect(jsonIn(response).message).toContain("internalAuth.enabled=false");
  });

  test("needs no router token, but an open route still does", async () => {
    const login = () => ({ username: "u", password: "p", jwtSigningKey: Buffer.from("k") });
    const tokens = { loginPath: "/login", lifetimeMs: 1000, issuer: "i", login };
    const { call } = await startCalls({ settings: { tokens } });
    expect((await call("/private", tokenOf("ns"))).status).toBe(200);
    expect(reasonIn(await call("https://api.example/hosted", tokenOf("ns")))).toEqual([
      401,
      "token_required",
    ]);
  });
});

async function startCalls(setup: Parameters<typeof startListeners>[0] = {}) {
  const { internal } = await startListeners({ routes, ...setup });
  return { call: (name: string, token: string) => internal.call(CALL_PATH + name, as(token)) };
}

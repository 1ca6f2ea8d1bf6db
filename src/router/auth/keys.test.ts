import { SignJWT } from "jose";
import { expect, test, vi } from "vitest";
import { startListeners } from "../../../test/support/listeners.ts";
import { bearer } from "../../../test/support/oidc-issuer.ts";
import { triggerWith, type Spec } from "../../../test/support/routes.ts";
import type { HttpTrigger, HttpTriggerKey } from "../../api/kinds.ts";
import { sha256 } from "../../base/data.ts";
import { Cache } from "../../kube/cache.ts";
import type { PublicSettings } from "../server/public.ts";
import { keyCheck } from "./keys.ts";

const auth = { type: "key" } as const;

/** Starts a router with the route `r`, whose key is "secret". */
async function startRouter(spec: Spec = {}, settings?: Partial<PublicSettings>) {
  const routes = {
    r: { prefix: "/r", auth, ...spec },
    other: { prefix: "/other", auth },
    "b/r": { prefix: "/b", auth },
    open: { prefix: "/open" },
  };
  const [keys, triggers] = [new Cache<HttpTriggerKey>(), new Cache<HttpTrigger>()];
  triggers.applyWatchEvent(triggerWith("r", routes.r), false);
  const keyOwnedBy = (uid?: string) => ({
    metadata: {
      ...{ namespace: "ns", name: "ci", uid: `key of ${uid}`, resourceVersion: "1" },
      ownerReferences: uid
        ? [{ apiVersion: "fission.io/v1", kind: "HTTPTrigger", name: "r", uid }]
        : undefined,
    },
    spec: { trigger: "r", sha256: sha256("secret") },
  });
  keys.applyWatchEvent(keyOwnedBy("r"), false);
  const authChecks = { key: keyCheck(keys, triggers) };
  return { ...(await startListeners({ routes, authChecks, settings, tenants: ["b"] })), keys, keyOwnedBy };
}

const headersIn = ({ text }: { text: string }) =>
  (JSON.parse(text) as { headers: Record<string, string> }).headers;

test("a refused request has a challenge, and asks for no pod", async () => {
  const { router, balancer } = await startRouter({ methods: ["GET", "HEAD"] });
  const acquire = vi.spyOn(balancer, "acquire");
  const outcome = async (path: string, options?: object) => {
    const { status, headers } = await router.call(path, options);
    return `${status} ${headers["www-authenticate"]}`;
  };
  const invalid = '401 Bearer error="invalid_token"';
  expect(await outcome("/r")).toBe("401 Bearer");
  expect(await outcome("/r", { method: "HEAD" })).toBe("401 Bearer");
  expect(await outcome("/r?access_token=secret", { headers: { authorization: "Basic secret" } })).toBe(
    "401 Bearer",
  );
  expect(await outcome("/r", bearer("Secret"))).toBe(invalid);
  expect(await outcome("/r", bearer(sha256("secret")))).toBe(invalid);
  for (const path of ["/other", "/b"]) expect(await outcome(path, bearer("secret"))).toBe(invalid);
  expect(await outcome("/r", { method: "POST" })).toBe("405 undefined");
  await expect(router.connect("/r")).rejects.toThrow("401");
  expect(acquire).not.toHaveBeenCalled();
  await router.connect("/r", bearer("secret"));
  expect(acquire).toHaveBeenCalledOnce();
});

test("the function learns the key's name, which no caller can set, and never gets the key", async () => {
  const { router, logged } = await startRouter();
  const forged = {
    "x-fission-auth-key": "admin",
    x_fission_auth_key: "admin",
    "x-fission-auth-claims": "admin",
  };
  const response = await router.call("/r", { headers: { authorization: "bearer secret", ...forged } });
  expect(headersIn(response)["x-fission-auth-key"]).toBe("ci");
  expect(response.text + JSON.stringify(logged)).not.toMatch(/secret|admin/);
  expect((await router.call("/open", { headers: forged })).text).not.toContain("admin");
});

test("with the key in X-Cladding-Authorization, the function gets the caller's own Authorization", async () => {
  const { router } = await startRouter();
  const response = await router.call("/r", {
    headers: { authorization: "Basic own", "x-cladding-authorization": "Bearer secret" },
  });
  expect(headersIn(response).authorization).toBe("Basic own");
  expect(response.text).not.toContain("secret");
});

test("where every request needs a router token, a protected route needs both credentials", async () => {
  const jwtSigningKey = Buffer.alloc(32, 1);
  const login = () => ({ username: "u", password: "p", jwtSigningKey });
  const { router } = await startRouter(
    {},
    { tokens: { loginPath: "/auth/login", lifetimeMs: 1000, issuer: "", login } },
  );
  const token = bearer(
    await new SignJWT({}).setProtectedHeader({ alg: "HS256" }).sign(jwtSigningKey),
  ).headers;
  const key = { "x-cladding-authorization": "Bearer secret" };
  for (const headers of [token, key, bearer("secret").headers])
    expect((await router.call("/r", { headers })).status).toBe(401);
  const response = await router.call("/r", { headers: { ...token, ...key } });
  expect([response.status, response.text]).toEqual([200, expect.not.stringContaining("Bearer")]);
});

test("a key stops working when it is deleted or its route was, and a key without an owner works", async () => {
  const { router, keys, keyOwnedBy } = await startRouter();
  const status = async () => (await router.call("/r", bearer("secret"))).status;
  keys.applyWatchEvent(keyOwnedBy("an earlier trigger"), false);
  expect(await status()).toBe(401);
  keys.applyWatchEvent(keyOwnedBy(), false);
  expect(await status()).toBe(200);
  keys.applyWatchEvent(keyOwnedBy(), true);
  expect(await status()).toBe(401);
});

test("a preflight needs no key and allows the page to send one, and a page can read the 401", async () => {
  const origin = "https://app.example";
  const { router } = await startRouter({ corsConfig: { allowOrigins: [origin] } });
  const preflight = await router.call("/r", {
    method: "OPTIONS",
    headers: { origin, "access-control-request-method": "GET" },
  });
  expect([preflight.status, preflight.headers["access-control-allow-headers"]]).toEqual([
    204,
    expect.stringMatching(/^Authorization/),
  ]);
  const { status, headers } = await router.call("/r", { headers: { origin } });
  expect([status, headers["access-control-allow-origin"]]).toEqual([401, origin]);
});

test("a weighted route is protected, and a type that the router does not know admits no request", async () => {
  const weighted = await startRouter({
    functionref: { type: "function-weights", functionweights: { f: 1 } },
  });
  expect((await weighted.router.call("/r")).status).toBe(401);
  const unknown = await startRouter({ auth: { type: "mtls" as "key" } });
  expect((await unknown.router.call("/r", bearer("secret"))).status).toBe(503);
});

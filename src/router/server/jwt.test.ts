import { createHmac } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { startListeners } from "../../../test/support/listeners.ts";
import { mountedLogin } from "../../auth/router-credentials.ts";

const login = () => ({
  username: "admin",
  password: "open sesame",
  jwtSigningKey: Buffer.from("a short key"),
});
const origin = "https://shop.example";
const start = () =>
  startListeners({
    routes: {
      cors: { relativeurl: "/cors", corsConfig: { allowOrigins: [origin] } },
      all: { relativeurl: "/{any:.*}", methods: ["GET", "POST", "OPTIONS"] },
    },
    settings: { tokens: { login, loginPath: "/sign/in", lifetimeMs: 120_000, issuer: "us" } },
  });

const post = (body: unknown) => ({ method: "POST", body: JSON.stringify(body) });
const bearing = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });
const now = () => Math.floor(Date.now() / 1000);

/** Builds a token without the JWT library, so that the library is not checked against itself. */
function tokenOf(claims: object, { key = "a short key", alg = "HS256" } = {}): string {
  const text = [{ alg }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${text}.${
    alg === "none"
      ? ""
      : createHmac(`sha${alg.slice(2)}`, key)
          .update(text)
          .digest("base64url")
  }`;
}

test("the right name and password give a token that opens routes and WebSockets", async () => {
  const { router, logged } = await start();
  const answer = await router.call("/sign/in", post({ username: "admin", password: "open sesame" }));
  const { accesstoken, tokentype } = JSON.parse(answer.text) as { accesstoken: string; tokentype: string };
  expect([answer.status, tokentype]).toEqual([201, "Bearer"]);
  const claims = JSON.parse(Buffer.from(accesstoken.split(".")[1]!, "base64url").toString()) as {
    exp: number;
    nbf: number;
  };
  expect(claims).toEqual({ iss: "us", nbf: claims.nbf, exp: claims.nbf + 125 });

  expect((await router.call("/a", { ...post("sent"), ...bearing(accesstoken) })).text).toContain("sent");
  await expect(router.connect("/a")).rejects.toThrow("401");
  await router.connect("/a", bearing(accesstoken));
  expect(JSON.stringify(logged)).not.toMatch(new RegExp(`sesame|${accesstoken}`));
});

test("a function is not given the token, on a request or a WebSocket", async () => {
  const { router, pod } = await start();
  const token = tokenOf({ exp: now() + 60 });
  const seen: string[] = [];
  for (const event of ["request", "upgrade"])
    pod.server.on(event, ({ rawHeaders }: IncomingMessage) => seen.push(rawHeaders.join()));
  expect((await router.call("/a", bearing(token))).status).toBe(200);
  await router.connect("/a", bearing(token));
  expect(seen.map((headers) => headers.includes(token))).toEqual([false, false]);
});

test.each([
  ["a wrong password", post({ username: "admin", password: "open" }), 401],
  ["a wrong name", post({ username: "root", password: "open sesame" }), 401],
  ["no password", post({ username: "admin" }), 400],
  ["no JSON", { method: "POST", body: "{" }, 400],
  ["a huge body", post({ username: "admin", password: "x".repeat(100_000) }), 400],
  ["GET", {}, 405],
])("a login with %s fails, and never reaches a route that matches its path", async (_, call, status) => {
  const { router } = await start();
  for (const path of ["/sign/in", "/sign/%69n"])
    expect((await router.call(path, { ...call, ...bearing(tokenOf({})) })).status).toBe(status);
});

test.each([
  ["has expired", tokenOf({ exp: now() - 10 }), "token_expired"],
  ["is not valid yet", tokenOf({ nbf: now() + 3600 }), "token_invalid"],
  ["has another key", tokenOf({}, { key: "another" }), "token_invalid"],
  ["has another algorithm", tokenOf({}, { alg: "HS512" }), "token_invalid"],
  ["is not signed", tokenOf({}, { alg: "none" }), "token_invalid"],
  ["is no token", "a.b", "token_invalid"],
  ["is empty", "", "token_required"],
])("a token that %s is rejected", async (_, token, reason) => {
  const { router } = await start();
  expect(await router.call("/a", bearing(token))).toMatchObject({
    status: 401,
    headers: { "www-authenticate": "Bearer" },
    text: expect.stringContaining(reason),
  });
});

test("only the probes, and the preflights that the router answers itself, need no token", async () => {
  const { router } = await start();
  const statuses = (paths: string[], call = {}) =>
    Promise.all(paths.map(async (path) => (await router.call(path, call)).status));
  const preflight = { method: "OPTIONS", headers: { origin, "access-control-request-method": "GET" } };
  expect(await statuses(["/router-healthz", "/readyz", "/_version", "/"])).toEqual([200, 200, 401, 401]);
  expect(await statuses(["/cors", "/a"], preflight)).toEqual([204, 401]);
  expect(await statuses(["/cors"], { method: "OPTIONS" })).toEqual([401]);
  expect(await statuses(["/a"], { method: "PUT" })).toEqual([401]);
  expect(await statuses(["/_version"], bearing(tokenOf({ iss: "anyone" })))).toEqual([200]);
});

test("the router does not start with incomplete credentials, and ignores a file's final newline", () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  files.file("username", "admin\r\n");
  files.file("jwtSigningKey", "a short key");
  files.file("password", "\n");
  expect(() => mountedLogin(files.dir)).toThrow("is incomplete");
  files.file("password", "open sesame\n");
  expect(mountedLogin(files.dir)()).toEqual(login());
});

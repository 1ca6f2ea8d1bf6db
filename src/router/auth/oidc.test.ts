import type { RequestListener } from "node:http";
import { SignJWT, UnsecuredJWT } from "jose";
import { expect, onTestFinished, test, vi } from "vitest";
import { serverCertificate } from "../../../test/support/certificates.ts";
import { startListeners } from "../../../test/support/listeners.ts";
import { bearer, signingKey, startIssuer } from "../../../test/support/oidc-issuer.ts";
import { parseIssuers, type IssuerSettings } from "../../api/oidc-issuers.ts";
import { silentLogger } from "../../base/log.ts";
import { Issuer, ISSUER_TIMES } from "./issuer.ts";
import { oidcCheck, oidcProblem } from "./oidc.ts";

const AUTH = { type: "oidc", audience: "api" } as const;

async function startRouter(
  listed: IssuerSettings[],
  times: Partial<typeof ISSUER_TIMES> = {},
  narrowed?: string[],
) {
  const lifetime = new AbortController();
  onTestFinished(() => lifetime.abort());
  const options = {
    log: silentLogger,
    signal: lifetime.signal,
    onChange: () => undefined,
    times: { ...ISSUER_TIMES, minIntervalMs: 20, ...times },
  };
  const issuers = new Map(listed.map((each) => [each.issuer, new Issuer(each, options)]));
  const auth = { ...AUTH, issuers: narrowed };
  const routes = { r: { relativeurl: "/r", auth } };
  const { router, logged } = await startListeners({ routes, authChecks: { oidc: oidcCheck(issuers) } });
  const call = async (token: string | Promise<string>) => router.call("/r", bearer(await token));
  const status = async (token: string | Promise<string>) => (await call(token)).status;
  return { call, status, logged, problem: () => oidcProblem(auth, issuers) };
}

test.each(["ES256", "RS256", "PS384", "EdDSA"])(
  "the function gets the claims of a %s token, and not the token",
  async (alg) => {
    const [issuer, key] = [await startIssuer(), await signingKey(alg)];
    issuer.published = [key];
    const { call, logged } = await startRouter([{ issuer: issuer.url }]);
    const claims = { name: "Zoë 李 🙂\r\nx-evil: \u007f", aud: ["other", "api"] };
    const token = await issuer.token(claims, key);
    const { text } = await call(token);
    const { headers } = JSON.parse(text) as { headers: Record<string, string> };
    expect(JSON.parse(headers["x-fission-auth-claims"]!)).toMatchObject({ sub: "ada", ...claims });
    expect(text + JSON.stringify(logged)).not.toContain(token.split(".")[2]);
  },
);

test("a token is refused unless its signature, issuer, audience and times are right", async () => {
  const [issuer, other, unlisted] = [await startIssuer(), await startIssuer(), await startIssuer()];
  const { call } = await startRouter([{ issuer: issuer.url }, { issuer: other.url }], {}, [issuer.url]);
  const [now, key] = [Math.floor(Date.now() / 1000), issuer.published[0]!];
  const valid = { iss: issuer.url, aud: "api", exp: now + 60 };
  const tokens = {
    audience: issuer.token({ aud: "other" }),
    noAudience: issuer.token({ aud: undefined }),
    noExpiry: issuer.token({ exp: undefined }),
    expired: issuer.token({ exp: now - 60 }),
    early: issuer.token({ nbf: now + 600 }),
    notForThisRoute: other.token(),
    unlisted: unlisted.token(),
    keyOfAnotherIssuer: other.token({ iss: issuer.url }),
    wrongSignature: issuer.token({}, { ...(await signingKey()), kid: key.kid }),
    unsigned: new UnsecuredJWT(valid).encode(),
    symmetric: new SignJWT(valid)
      .setProtectedHeader({ alg: "HS256", kid: key.kid })
      .sign(Buffer.from(JSON.stringify(key.jwk))),
    text: "a.b.c",
  };
  for (const [name, token] of Object.entries(tokens)) {
    const { status, headers } = await call(token);
    expect([status, headers["www-authenticate"]], name).toEqual([
      401,
      expect.stringMatching(/^Bearer error="invalid_token"/),
    ]);
  }
  expect(unlisted.requests).toBe(0);
  expect((await call(issuer.token())).status).toBe(200);
});

test("a new key works at its first use, with or without a kid, and a withdrawn key stops working", async () => {
  const issuer = await startIssuer();
  const { status } = await startRouter([{ issuer: issuer.url }]);
  expect(await status(issuer.token())).toBe(200);
  const next = await signingKey();
  issuer.published.push(next);
  expect(await status(issuer.token({}, next))).toBe(200);
  expect(await status(issuer.token({}, { ...next, kid: undefined }))).toBe(200);
  expect(await status(issuer.token({}, { ...(await signingKey()), kid: undefined }))).toBe(401);

  const refreshing = await startRouter([{ issuer: issuer.url }], { refreshMs: 50 });
  expect(await refreshing.status(issuer.token())).toBe(200);
  issuer.published = [next];
  await vi.waitFor(async () => expect(await refreshing.status(issuer.token())).toBe(401), 10_000);
});

test("many tokens with unknown keys share the fetches", async () => {
  const issuer = await startIssuer();
  const { status } = await startRouter([{ issuer: issuer.url, jwksUri: `${issuer.url}/keys` }], {
    minIntervalMs: 500,
  });
  const [key, startedAt] = [await signingKey(), performance.now()];
  const calls = Array.from({ length: 50 }, (_, i) => status(issuer.token({}, { ...key, kid: `k${i}` })));
  expect(new Set(await Promise.all(calls))).toEqual(new Set([401]));
  expect(issuer.requests).toBeLessThanOrEqual(2 + (performance.now() - startedAt) / 500);
});

test.each<[string, RequestListener]>([
  ["status 500", (_, response) => response.writeHead(500).end()],
  ["status 302", (_, response) => response.writeHead(302, { location: "/keys" }).end()],
  ["a JSON object", (_, response) => response.end("<html>")],
  ["calls itself", (_, response) => response.end('{"issuer":"https://other.example"}')],
  ["256", (_, response) => response.end(" ".repeat(300_000))],
  ["", (request) => request.socket.destroy()],
  ["", () => undefined],
])(
  "an issuer that fails (%#: %s) lets no request in, says why, and recovers",
  async (cause, fault) => {
    const issuer = await startIssuer();
    issuer.fault = fault;
    const { status, problem } = await startRouter([{ issuer: issuer.url }], { timeoutMs: 1500 });
    expect(await status(issuer.token())).toBe(503);
    expect(problem()).toMatchObject({
      reason: "IssuerUnreachable",
      message: expect.stringContaining(cause) as string,
    });
    issuer.fault = undefined;
    await vi.waitFor(async () => expect(await status(issuer.token())).toBe(200), 10_000);
    expect(problem()).toBeUndefined();
  },
  20_000,
);

test("cached keys are used during an outage until they are too old", async () => {
  const issuer = await startIssuer();
  const patient = await startRouter([{ issuer: issuer.url }], { refreshMs: 10 });
  const strict = await startRouter([{ issuer: issuer.url }], { refreshMs: 10, maxAgeMs: 500 });
  for (const { status } of [patient, strict]) expect(await status(issuer.token())).toBe(200);
  issuer.fault = (_, response) => response.writeHead(500).end();
  await vi.waitFor(async () => expect(await strict.status(issuer.token())).toBe(503), 10_000);
  expect(await patient.status(issuer.token())).toBe(200);
});

test("an issuer that never responds does not hold up the tokens of another", async () => {
  const [silent, issuer] = [await startIssuer(), await startIssuer()];
  silent.fault = () => undefined;
  const { status, problem } = await startRouter([{ issuer: silent.url }, { issuer: issuer.url }], {
    timeoutMs: 600_000,
  });
  const waiting = status(silent.token()).catch(() => 0);
  expect(await Promise.race([waiting, status(issuer.token())])).toBe(200);
  expect(problem()).toBeUndefined();
});

test("an issuer with a private CA is trusted only with that CA", async () => {
  const { root, cert, key } = await serverCertificate("127.0.0.1");
  const issuer = await startIssuer({ cert, key });
  const [trusting, doubting] = [
    await startRouter(parseIssuers([{ issuer: issuer.url, ca: `# CA\r\n${root.replaceAll("\n", "\r\n")}` }])),
    await startRouter([{ issuer: issuer.url }]),
  ];
  expect([await trusting.status(issuer.token()), await doubting.status(issuer.token())]).toEqual([200, 503]);
  expect(doubting.problem()?.message).toContain("certificate");
});

test("a route says so if no issuer, or not its issuer, is listed", async () => {
  expect(oidcProblem(AUTH, new Map())?.reason).toBe("NoIssuer");
  const issuer = await startIssuer();
  const { problem } = await startRouter([{ issuer: issuer.url }], {}, [`${issuer.url}/`]);
  expect(problem()?.reason).toBe("IssuerNotListed");
});

test.each([
  [{}, "must be a JSON list"],
  [[{ issuer: "accounts.example" }], "must begin with https://"],
  [[{ issuer: "http://accounts.example" }], "must begin with https://"],
  [[{ issuer: "https://a.example", jwksUri: "http://127.0.0.1.example/keys" }], "must begin with https://"],
  [[{ issuer: "https://a.example", ca: "" }], "must be PEM text"],
])("the issuers %j are refused", (list, message) => {
  expect(() => parseIssuers(list)).toThrow(message);
});

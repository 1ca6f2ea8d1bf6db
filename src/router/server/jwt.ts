/** Issues and checks the JWTs that the public listener can require. */

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { errors, jwtVerify, SignJWT } from "jose";
import type { Login } from "../../auth/router-credentials.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { bodyOf, sendJson } from "../../base/http-server.ts";
import { readLimited, TooLargeError } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import { bearerTokenIn } from "../auth/check.ts";
import { sendFailure } from "./errors.ts";
import type { RouterFailure } from "./failures.ts";
import type { RequestContext } from "./request-context.ts";

export interface TokenSettings {
  loginPath: string;
  lifetimeMs: number;
  issuer: string;
  login: () => Login;
}

const ALGORITHM = "HS256";
const MAX_LOGIN_BYTES = 8192;

/** A new token's `nbf` is this much in the past, because another router's clock may be behind. */
const CLOCK_SKEW_SECONDS = 5;

/** Responds with a token if the username and password are correct. */
export async function logIn(context: RequestContext, settings: TokenSettings): Promise<void> {
  const { login, lifetimeMs, issuer } = settings;
  const { response } = context;
  if (response.req.method !== "POST") {
    response.setHeader("allow", "POST");
    return sendFailure(context, { reason: "method_not_allowed" });
  }
  const body = await readLimited(bodyOf(response.req), MAX_LOGIN_BYTES).then(parseJson, (error: unknown) => {
    if (!(error instanceof TooLargeError)) throw error;
  });
  if (!isRecord(body) || typeof body.username !== "string" || typeof body.password !== "string")
    return sendFailure(context, { reason: "bad_login" });

  const { username, password, jwtSigningKey } = login();
  if (!timingSafeEqual(digestOf(body.username, body.password), digestOf(username, password)))
    return sendFailure(context, { reason: "wrong_credentials" });

  const now = Math.floor(Date.now() / SECOND);
  const accesstoken = await new SignJWT({
    iss: issuer,
    nbf: now - CLOCK_SKEW_SECONDS,
    exp: now + lifetimeMs / SECOND,
  })
    .setProtectedHeader({ alg: ALGORITHM, typ: "JWT" })
    .sign(jwtSigningKey);
  sendJson(response.setHeader("cache-control", "no-store"), 201, { accesstoken, tokentype: "Bearer" });
}

/**
 * Returns why the token is not valid, if it is not. Only its signature and times count, so others can issue
 * tokens.
 */
export async function checkToken(
  { headers }: IncomingMessage,
  { login }: TokenSettings,
): Promise<RouterFailure | undefined> {
  const token = bearerTokenIn(headers.authorization);
  if (!token) return { reason: "token_required" };
  try {
    await jwtVerify(token, login().jwtSigningKey, { algorithms: [ALGORITHM] });
    return undefined;
  } catch (error) {
    return { reason: error instanceof errors.JWTExpired ? "token_expired" : "token_invalid" };
  }
}

/**
 * Returns a digest of fixed length, so that the time of a comparison reveals nothing about either credential.
 */
function digestOf(username: string, password: string): Buffer {
  return createHash("sha256")
    .update(JSON.stringify([username, password]))
    .digest();
}

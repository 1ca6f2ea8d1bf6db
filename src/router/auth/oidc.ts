/** Checks the credential of a route whose `auth.type` is `oidc`: a JWT from an issuer that the administrator has listed. */

import { decodeJwt, errors, jwtVerify, type JWTPayload, type JWTVerifyOptions } from "jose";
import type { RouteAuth } from "../../api/route-auth.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { refused, type AuthCheck, type AuthResult } from "./check.ts";
import type { Issuer } from "./issuer.ts";

/** Gives the function the token's claims, as JSON. */
const CLAIMS_HEADER = "X-Fission-Auth-Claims";

const VERIFICATION = {
  // Only asymmetric algorithms, because the issuer's keys are public.
  algorithms: ["RS", "PS", "ES"]
    .flatMap((name) => [256, 384, 512].map((bits) => name + String(bits)))
    .concat("EdDSA", "Ed25519"),
  requiredClaims: ["exp"],
  clockTolerance: "5 seconds",
} satisfies JWTVerifyOptions;

/** The listed issuers, by the value of their `iss` claim. */
export type Issuers = ReadonlyMap<string, Issuer>;

export function oidcCheck(issuers: Issuers): AuthCheck {
  return async (token, { auth }) => {
    try {
      const { iss = "" } = decodeJwt(token);
      const issuer = issuersOf(auth, issuers).includes(iss) ? issuers.get(iss) : undefined;
      if (!issuer || !auth.audience)
        return refused("credential_invalid", "The route does not accept the token's issuer.");
      return await verify(token, issuer, { ...VERIFICATION, issuer: iss, audience: auth.audience });
    } catch (error) {
      if (error instanceof errors.JWTExpired) return refused("credential_expired");
      return refused("credential_invalid", error instanceof errors.JOSEError ? error.message : undefined);
    }
  };
}

/** Verifies the token, and fetches the keys again if it names one that is not known. It throws if the token is invalid. */
async function verify(token: string, issuer: Issuer, options: JWTVerifyOptions): Promise<AuthResult> {
  const attempt = () =>
    issuer.keys &&
    claimsOf(token, issuer.keys, options).catch((error: unknown) => {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
    });
  let claims = await attempt();
  // While the issuer fails, no request waits for it.
  if (!claims && issuer.error === undefined) claims = await issuer.refresh().then(attempt);
  if (claims) return { ok: true, headers: [CLAIMS_HEADER, asciiJson(claims)] };
  return issuer.error === undefined
    ? refused("credential_invalid", "The issuer does not publish the key that signed the token.")
    : refused("auth_unavailable", `The issuer's keys cannot be fetched: ${issuer.error}`);
}

async function claimsOf(
  token: string,
  keys: NonNullable<Issuer["keys"]>,
  options: JWTVerifyOptions,
): Promise<JWTPayload> {
  try {
    return (await jwtVerify(token, keys, options)).payload;
  } catch (error) {
    // A token without a `kid` can match several keys, as it does while the issuer rotates them.
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    let last: unknown = error;
    for await (const key of error) {
      try {
        return await claimsOf(token, () => key, options);
      } catch (cause) {
        if (!(cause instanceof errors.JWSSignatureVerificationFailed)) throw cause;
        last = cause;
      }
    }
    throw last;
  }
}

/** Returns JSON in which every other character is escaped, because servers decode the bytes of a header differently. */
function asciiJson(value: unknown): string {
  const escape = (char: string) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[^ -~]/g, escape);
}

function issuersOf(auth: RouteAuth, issuers: Issuers): string[] {
  return auth.issuers?.length ? auth.issuers : [...issuers.keys()];
}

/** Returns why the route's callers cannot be verified, if they cannot. */
export function oidcProblem(auth: RouteAuth, issuers: Issuers): ConditionState | undefined {
  const ask = "An administrator can add one to the chart value router.oidc.issuers.";
  if (issuers.size === 0) return stalled("NoIssuer", `The installation lists no OIDC issuer. ${ask}`);
  const names = issuersOf(auth, issuers);
  const unlisted = names.find((name) => !issuers.has(name));
  if (unlisted !== undefined) {
    const listed = [...issuers.keys()].join(", ");
    return stalled(
      "IssuerNotListed",
      `The issuer ${unlisted} is not one of the installation's issuers: ${listed}. ${ask}`,
    );
  }
  if (names.some((name) => issuers.get(name)?.problem === undefined)) return undefined;
  const causes = names.map((name) => `${name}: ${issuers.get(name)?.problem}`).join("; ");
  return stalled(
    "IssuerUnreachable",
    `The router cannot fetch the keys of ${causes}. Ask an administrator to check the issuer.`,
  );
}

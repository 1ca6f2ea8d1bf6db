/** Runs an OpenID Connect issuer on loopback, with a discovery document and keys that a test can rotate. */

import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import { exportJWK, generateKeyPair, SignJWT, type JWTPayload } from "jose";
import { onTestFinished } from "vitest";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";

let keysMade = 0;

export async function signingKey(alg = "ES256") {
  const { privateKey, publicKey } = await generateKeyPair(alg);
  const kid = `key-${++keysMade}`;
  return { alg, kid: kid as string | undefined, privateKey, jwk: { ...(await exportJWK(publicKey)), kid } };
}

export async function startIssuer(tls?: { cert: string; key: string | Buffer }) {
  const respond: RequestListener = (request, response) => {
    issuer.requests++;
    if (issuer.fault) return issuer.fault(request, response);
    const discovery = { issuer: issuer.url, jwks_uri: `${issuer.url}/keys` };
    const keys = issuer.published.map(({ jwk }) => jwk);
    response.end(JSON.stringify(request.url === "/keys" ? { keys } : discovery));
  };
  const server = tls ? createTlsServer(tls, respond) : createServer(respond);
  await once(server.listen(0, LOOPBACK), "listening");
  onTestFinished(() => server.close().closeAllConnections());

  const first = await signingKey();
  const issuer = {
    url: `http${tls ? "s" : ""}://${LOOPBACK}:${(server.address() as AddressInfo).port}`,
    published: [first],
    requests: 0,
    /** Handles every request in place of the issuer. */
    fault: undefined as RequestListener | undefined,
    /** Returns a token for the audience `api` that is valid for an hour, unless `claims` say otherwise. */
    token(claims: JWTPayload = {}, { alg, kid, privateKey } = first): Promise<string> {
      const exp = Math.floor(Date.now() / 1000) + 3600;
      const payload = { iss: issuer.url, aud: "api", sub: "ada", exp, ...claims };
      return new SignJWT(payload).setProtectedHeader({ alg, kid }).sign(privateKey);
    },
  };
  return issuer;
}

export const bearer = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });

/** Authenticates the browsers that use the console. */

import { randomBytes } from "node:crypto";
import { sha256 } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";

const newSecret = () => randomBytes(24).toString("base64url");

/**
 * Exchanges a one-time token for a session key, and checks that key on each request. Other users and any web
 * page can reach a loopback port. The browser sends the key in a header, because a cookie would go to every
 * port of the host. Only hashes are compared, which prevents timing attacks.
 */
export class ConsoleAuth {
  #token = newSecret();
  readonly #keys = new Set<string>();

  get token(): string {
    return this.#token;
  }

  redeem(token: string): string {
    if (sha256(token) !== sha256(this.#token))
      throw new HttpError(401, "This link has already been used, or the console has restarted.");
    const key = newSecret();
    this.#token = newSecret();
    this.#keys.add(sha256(`Bearer ${key}`));
    return key;
  }

  authenticate(authorization = ""): void {
    if (!this.#keys.has(sha256(authorization))) throw new HttpError(401, "This browser is not signed in.");
  }
}

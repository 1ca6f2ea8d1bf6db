import { randomBytes } from "node:crypto";
import { sha256 } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";

const newSecret = () => randomBytes(24).toString("base64url");

/**
 * Other users and every web page can reach loopback. So a browser trades a one-time token for a key, and sends that in
 * a header: a cookie would go to every port of the host. Only digests are compared, so timing tells nothing.
 */
export class Door {
  #token = newSecret();
  readonly #keys = new Set<string>();

  get token(): string {
    return this.#token;
  }

  redeem(token: string): string {
    if (sha256(token) !== sha256(this.#token))
      throw new HttpError(401, "This link has been used, or is from an earlier start.");
    const key = newSecret();
    this.#token = newSecret();
    this.#keys.add(sha256(`Bearer ${key}`));
    return key;
  }

  admit(authorization = ""): void {
    if (!this.#keys.has(sha256(authorization))) throw new HttpError(401, "This browser has not been let in.");
  }
}

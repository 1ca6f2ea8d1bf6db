/** Caches the credentials for an API server. */

import { SECOND } from "../base/time.ts";
import type { RestConfig, Credentials } from "./rest-config.ts";

/** Fetches credentials once for all waiting requests, and again when they expire or are rejected. */
export class CredentialCache {
  readonly #config: RestConfig;
  #cached?: { credentials: Credentials; until: number };
  #fetching?: Promise<Credentials>;

  constructor(config: RestConfig) {
    this.#config = config;
  }

  /** Returns valid credentials. This can take minutes if the user has to sign in. */
  async current(): Promise<Credentials> {
    if (this.#cached && Date.now() < this.#cached.until) return this.#cached.credentials;
    return (this.#fetching ??= this.#fetch().finally(() => (this.#fetching = undefined)));
  }

  /**
   * Drops credentials that were rejected. Newer ones are kept, so that many rejected requests cause only one
   * sign-in.
   */
  forget(rejected: Credentials | undefined): void {
    if (this.#cached?.credentials === rejected) this.#cached = undefined;
  }

  async #fetch(): Promise<Credentials> {
    const credentials = await this.#config.credentials();
    // Keep them for at least a second, so that waiting requests use them even if the local clock says they
    // have expired.
    this.#cached = { credentials, until: Math.max(credentials.expiresAt ?? Infinity, Date.now() + SECOND) };
    return credentials;
  }
}

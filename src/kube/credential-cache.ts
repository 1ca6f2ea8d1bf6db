import { SECOND } from "../base/time.ts";
import type { RestConfig, Credentials } from "./rest-config.ts";

/** A cluster's credentials, asked for once however many requests wait, and again when they expire or are refused. */
export class CredentialCache {
  readonly #cluster: RestConfig;
  #held?: { credentials: Credentials; until: number };
  #asking?: Promise<Credentials>;

  constructor(cluster: RestConfig) {
    this.#cluster = cluster;
  }

  /** It can take minutes, if a person has to sign in. */
  async current(): Promise<Credentials> {
    if (this.#held && Date.now() < this.#held.until) return this.#held.credentials;
    return (this.#asking ??= this.#ask().finally(() => (this.#asking = undefined)));
  }

  /** Newer ones stay, so that many refused requests lead to one sign-in. */
  forget(refused: Credentials | undefined): void {
    if (this.#held?.credentials === refused) this.#held = undefined;
  }

  async #ask(): Promise<Credentials> {
    const credentials = await this.#cluster.credentials();
    // They serve the requests that have waited for them, even if our clock says that they have expired.
    this.#held = { credentials, until: Math.max(credentials.expiresAt ?? Infinity, Date.now() + SECOND) };
    return credentials;
  }
}

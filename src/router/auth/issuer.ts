/** Fetches and caches the public keys of one OpenID Connect issuer. */

import { once } from "node:events";
import { get as httpGet, type IncomingMessage } from "node:http";
import { get as httpsGet } from "node:https";
import { createLocalJWKSet, type JSONWebKeySet, type JWTVerifyGetKey } from "jose";
import { isSecureUrl, type IssuerSettings } from "../../api/oidc-issuers.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { KIB, readLimited } from "../../base/streams.ts";
import { MINUTE, SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";

const MAX_DOCUMENT_BYTES = 256 * KIB;

export const ISSUER_TIMES = {
  /** The limit for reading both the discovery document and the keys. */
  timeoutMs: 5 * SECOND,
  /** Any caller can cause a fetch, by naming a key that does not exist. Two fetches are at least this far apart. */
  minIntervalMs: 2 * SECOND,
  refreshMs: MINUTE,
  /** How long keys are used while they cannot be fetched again. The issuer may have withdrawn one in that time. */
  maxAgeMs: 10 * MINUTE,
};

export interface IssuerOptions {
  log: Logger;
  signal: AbortSignal;
  /** Called when `problem` has changed. */
  onChange: () => void;
  times?: typeof ISSUER_TIMES;
}

export class Issuer {
  /** Why the issuer's tokens cannot be verified, if they cannot. */
  problem: string | undefined;
  /** Why the last fetch failed, if it did. */
  error: string | undefined;
  readonly #settings: IssuerSettings;
  readonly #options: Required<IssuerOptions>;
  #keys: JWTVerifyGetKey | undefined;
  #loadedAt = -Infinity;
  #attemptedAt = -Infinity;
  #refreshing: Promise<void> | undefined;

  constructor(settings: IssuerSettings, options: IssuerOptions) {
    this.#settings = settings;
    this.#options = { times: ISSUER_TIMES, ...options };
    const { log, signal, times } = this.#options;
    const isDue = () => this.error !== undefined || performance.now() - this.#loadedAt > times.refreshMs;
    void periodic(
      { name: "oidc-keys", intervalMs: times.minIntervalMs, log, signal },
      () => isDue() && this.refresh(),
    );
  }

  /** The issuer's keys, unless they have never been fetched or are too old. */
  get keys(): JWTVerifyGetKey | undefined {
    return performance.now() - this.#loadedAt < this.#options.times.maxAgeMs ? this.#keys : undefined;
  }

  /** Fetches the keys again. All callers share one fetch, and it never rejects. */
  refresh(): Promise<void> {
    return (this.#refreshing ??= this.#load().finally(() => (this.#refreshing = undefined)));
  }

  async #load(): Promise<void> {
    const { log, signal, times, onChange } = this.#options;
    const { issuer } = this.#settings;
    await sleepOrAbort(Math.max(this.#attemptedAt + times.minIntervalMs - performance.now(), 0), signal);
    this.#attemptedAt = performance.now();
    try {
      this.#keys = await withDeadline(times.timeoutMs, signal, (deadline) =>
        fetchKeys(this.#settings, deadline),
      );
      [this.#loadedAt, this.error] = [performance.now(), undefined];
    } catch (error) {
      if (signal.aborted) return;
      if (this.error === undefined) log.warn("cannot fetch the keys of an OIDC issuer", { issuer, error });
      this.error = messageOf(error).slice(0, 200);
    }
    // The first error stays in `problem`, so that an error whose text varies does not rewrite each route's status.
    const problem = this.keys ? undefined : (this.problem ?? this.error);
    if (problem === this.problem) return;
    this.problem = problem;
    onChange();
  }
}

async function fetchKeys(
  { issuer, jwksUri, ca }: IssuerSettings,
  signal: AbortSignal,
): Promise<JWTVerifyGetKey> {
  const getJson = async (url: string) => {
    const get = new URL(url).protocol === "https:" ? httpsGet : httpGet;
    const request = get(url, { ca, signal, agent: false, headers: { accept: "application/json" } });
    const [response] = (await once(
      request.on("error", () => undefined),
      "response",
    )) as [IncomingMessage];
    const body = parseJson(await readLimited(response, MAX_DOCUMENT_BYTES));
    if (response.statusCode !== 200) throw new Error(`${url} responded with status ${response.statusCode}`);
    if (!isRecord(body)) throw new Error(`${url} did not respond with a JSON object`);
    return body;
  };
  const discover = async () => {
    const found = await getJson(`${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`);
    if (found.issuer !== issuer) throw new Error(`it calls itself ${JSON.stringify(found.issuer)}`);
    if (!isSecureUrl(found.jwks_uri)) throw new Error("its jwks_uri is not an https:// URL");
    return found.jwks_uri;
  };
  return createLocalJWKSet((await getJson(jwksUri ?? (await discover()))) as unknown as JSONWebKeySet);
}

/** A client for the pull requests of the OCI distribution protocol. */

import { BlockList, isIP } from "node:net";
import { isRecord, parseJson } from "../../base/data.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { FetcherError } from "../errors.ts";
import { DOCKER_HUB, type ImageReference } from "./reference.ts";

export interface RegistryAccess {
  /** The credentials to try, each as `user:password` in base64. */
  credentials: string[];
  /** The registries, as `host` or `host:port`, that may use plain HTTP. */
  insecure: string[];
  signal: AbortSignal;
}

export const DENIED = "ImagePullDenied";

const MAX_REDIRECTS = 5;

const PRIVATE_ADDRESSES = new BlockList();
PRIVATE_ADDRESSES.addSubnet("127.0.0.0", 8);
PRIVATE_ADDRESSES.addSubnet("10.0.0.0", 8);
PRIVATE_ADDRESSES.addSubnet("172.16.0.0", 12);
PRIVATE_ADDRESSES.addSubnet("192.168.0.0", 16);
PRIVATE_ADDRESSES.addAddress("::1", "ipv6");

/**
 * Returns whether a registry may use plain HTTP. As in Fission, localhost and private addresses always may.
 */
export function allowsPlainHttp({ host, hostname }: URL, insecure: string[]): boolean {
  const address = hostname.replace(/^\[|\]$/g, "");
  if (insecure.includes(host) || /(^|\.)localhost$/.test(hostname)) return true;
  return isIP(address) > 0 && PRIVATE_ADDRESSES.check(address, isIP(address) === 6 ? "ipv6" : "ipv4");
}

/** A client for one repository. It keeps its authorization for one pull. */
export class Repository {
  readonly #image: ImageReference;
  readonly #access: RegistryAccess;
  readonly #origin: URL;
  #hasResponded = false;
  #authorization?: string;

  constructor(image: ImageReference, access: RegistryAccess) {
    this.#image = image;
    this.#access = access;
    this.#origin = new URL(
      `https://${image.registry === DOCKER_HUB ? "registry-1.docker.io" : image.registry}`,
    );
  }

  /** Returns the content at a path such as `manifests/latest`. The caller must verify its digest. */
  async get(path: string, accept = "*/*"): Promise<AsyncIterable<Buffer>> {
    const send = () =>
      this.#send(new URL(`/v2/${this.#image.repository}/${path}`, this.#origin), accept, this.#authorization);
    let response = await send().catch((error: unknown) => {
      if (!this.#fallBackToHttp(error)) throw error;
      return send();
    });
    this.#hasResponded = true;

    // Accept a challenge only from the registry itself, so that a redirect target cannot collect the
    // credentials.
    const isFromRegistry = new URL(response.url).origin === this.#origin.origin;
    const challenge = isFromRegistry && response.status === 401 && response.headers.get("www-authenticate");
    if (challenge) {
      for await (const authorization of this.#authorizationsFor(challenge)) {
        await response.body?.cancel();
        this.#authorization = authorization;
        response = await send();
        // Some registries respond with 404 when the credentials have no access to the repository.
        if (![401, 403, 404].includes(response.status)) break;
      }
    }
    if (response.ok && response.body) return withConnectionErrors(new URL(response.url), response.body);
    throw await responseError(response, path);
  }

  /**
   * Switches to plain HTTP if that is allowed, and returns whether it did. A certificate error never allows
   * it.
   */
  #fallBackToHttp(error: unknown): boolean {
    const speaksTls = /CERT|SIGNATURE/.test(errorCodeOf(error) ?? "");
    if (this.#hasResponded || speaksTls || !allowsPlainHttp(this.#origin, this.#access.insecure))
      return false;
    this.#origin.protocol = "http:";
    return true;
  }

  /** Yields the `Authorization` values to try for a `WWW-Authenticate` challenge. */
  async *#authorizationsFor(challenge: string): AsyncGenerator<string> {
    const credentials = this.#access.credentials.map((credential) => `Basic ${credential}`);
    if (!/^bearer\b/i.test(challenge)) return yield* credentials;

    const parameter = (name: string) => new RegExp(`\\b${name}="?([^",]*)`, "i").exec(challenge)?.[1] ?? "";
    const realm = URL.parse(parameter("realm"));
    if (!realm) return;
    realm.searchParams.set("service", parameter("service"));
    realm.searchParams.set("scope", `repository:${this.#image.repository}:pull`);
    // Try anonymously last. A public image also needs a token, and can be pulled even if the credentials
    // expired.
    for (const credential of [...credentials, undefined]) {
      const response = await this.#send(realm, "application/json", credential);
      if (response.status >= 500 || response.status === 429) throw await responseError(response, "a token");
      const { token, access_token: accessToken } = await jsonOf(response);
      const bearerToken = token || accessToken;
      // Skip a malformed token, which `fetch` would quote in its error.
      if (typeof bearerToken === "string" && /^[!-~]+$/.test(bearerToken)) yield `Bearer ${bearerToken}`;
    }
  }

  /**
   * Sends a GET request and follows redirects. `authorization` is dropped at the first redirect to another
   * origin.
   */
  async #send(url: URL, accept: string, authorization?: string, redirects = 0): Promise<Response> {
    const { insecure, signal } = this.#access;
    const isAllowed =
      url.protocol === "https:" ||
      (url.protocol === "http:" && (this.#origin.protocol === "http:" || allowsPlainHttp(url, insecure)));
    if (!isAllowed || url.username || url.password)
      throw unavailableError(
        `The registry redirects to ${url.protocol}//${url.host}. The URL must use HTTPS and contain no credentials.`,
      );

    const headers = { accept, "accept-encoding": "identity", ...(authorization && { authorization }) };
    const response = await fetch(url, { headers, signal, redirect: "manual" }).catch((error: unknown) => {
      throw connectionError(url, error);
    });
    const location = response.status >= 300 && response.status < 400 && response.headers.get("location");
    const next = location && URL.parse(location, url.href);
    if (!next) return response;
    await response.body?.cancel();
    if (redirects === MAX_REDIRECTS) throw unavailableError("The registry redirects too many times.");
    return this.#send(next, accept, next.origin === url.origin ? authorization : undefined, redirects + 1);
  }
}

function unavailableError(message: string, options?: ErrorOptions): FetcherError {
  return new FetcherError(502, "RegistryUnavailable", message, options);
}

/**
 * Returns the error for a failed connection. It names only the host, because a presigned URL has credentials.
 */
function connectionError({ host }: URL, error: unknown): FetcherError {
  const cause = error instanceof Error && error.cause ? error.cause : error;
  const advice = /^ERR_SSL_(WRONG_VERSION|PACKET_LENGTH)/.test(errorCodeOf(error) ?? "")
    ? "it does not support TLS. The operator can allow that in the chart's fetcher.allowInsecureRegistries."
    : `${messageOf(cause).trim()}.`;
  return unavailableError(`The connection to ${host} has failed: ${advice}`, { cause });
}

/**
 * Yields the body, and reports a read error as a failed connection so that it is not mistaken for an invalid
 * image.
 */
async function* withConnectionErrors(url: URL, body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield* body;
  } catch (error) {
    throw connectionError(url, error);
  }
}

async function jsonOf({ body }: Response): Promise<Record<string, unknown>> {
  const value = body && (await readLimited(body, MIB).then(parseJson, () => undefined));
  return isRecord(value) ? value : {};
}

async function responseError(response: Response, wanted: string): Promise<FetcherError> {
  const { errors } = await jsonOf(response);
  const [first] = Array.isArray(errors) ? (errors as unknown[]) : [];
  const detail =
    isRecord(first) && typeof first.message === "string" ? ` (${first.message.slice(0, 200)})` : "";
  const summary = `The registry responded with ${response.status}${detail} for ${wanted}.`;
  if (response.status === 404)
    return new FetcherError(404, "ImageNotFound", `${summary} Push it, or fix its name.`);
  if (response.status !== 401 && response.status !== 403) return unavailableError(summary);
  return new FetcherError(
    403,
    DENIED,
    `${summary} Check its name, and list a Secret with credentials in oci.imagePullSecrets.`,
  );
}

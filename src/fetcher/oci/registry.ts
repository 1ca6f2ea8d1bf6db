/** A client for the pull requests of the OCI distribution protocol. */

import { BlockList, isIP } from "node:net";
import { isRecord, parseJson } from "../../base/data.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { Failure } from "../errors.ts";
import { DOCKER_HUB, type Reference } from "./reference.ts";

export interface Access {
  /** The credentials to try, each as `user:password` in base64. */
  logins: string[];
  /** The registries, as `host` or `host:port`, that may use plain HTTP. */
  insecure: string[];
  signal: AbortSignal;
}

export const DENIED = "ImagePullDenied";

const MOST_REDIRECTS = 5;

const NEARBY = new BlockList();
NEARBY.addSubnet("127.0.0.0", 8);
NEARBY.addSubnet("10.0.0.0", 8);
NEARBY.addSubnet("172.16.0.0", 12);
NEARBY.addSubnet("192.168.0.0", 16);
NEARBY.addAddress("::1", "ipv6");

/**
 * Returns whether a registry may use plain HTTP. As in Fission, localhost and private addresses always may.
 */
export function mayBePlain({ host, hostname }: URL, insecure: string[]): boolean {
  const address = hostname.replace(/^\[|\]$/g, "");
  if (insecure.includes(host) || /(^|\.)localhost$/.test(hostname)) return true;
  return isIP(address) > 0 && NEARBY.check(address, isIP(address) === 6 ? "ipv6" : "ipv4");
}

/** A client for one repository. It keeps its authorization for one pull. */
export class Repository {
  readonly #image: Reference;
  readonly #access: Access;
  readonly #origin: URL;
  #hasAnswered = false;
  #authorization?: string;

  constructor(image: Reference, access: Access) {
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
    let answer = await send().catch((error: unknown) => {
      if (!this.#fallBackToPlain(error)) throw error;
      return send();
    });
    this.#hasAnswered = true;

    // Accept a challenge only from the registry itself, so that a redirect target cannot collect the
    // credentials.
    const isOwn = new URL(answer.url).origin === this.#origin.origin;
    const challenge = isOwn && answer.status === 401 && answer.headers.get("www-authenticate");
    if (challenge) {
      for await (const authorization of this.#answersTo(challenge)) {
        await answer.body?.cancel();
        this.#authorization = authorization;
        answer = await send();
        // Some registries respond with 404 when the credentials have no access to the repository.
        if (![401, 403, 404].includes(answer.status)) break;
      }
    }
    if (answer.ok && answer.body) return guarded(new URL(answer.url), answer.body);
    throw await refusalOf(answer, path);
  }

  /**
   * Switches to plain HTTP if that is allowed, and returns whether it did. A certificate error never allows
   * it.
   */
  #fallBackToPlain(error: unknown): boolean {
    const speaksTls = /CERT|SIGNATURE/.test(errorCodeOf(error) ?? "");
    if (this.#hasAnswered || speaksTls || !mayBePlain(this.#origin, this.#access.insecure)) return false;
    this.#origin.protocol = "http:";
    return true;
  }

  /** Yields the `Authorization` values to try for a `WWW-Authenticate` challenge. */
  async *#answersTo(challenge: string): AsyncGenerator<string> {
    const logins = this.#access.logins.map((login) => `Basic ${login}`);
    if (!/^bearer\b/i.test(challenge)) return yield* logins;

    const parameter = (name: string) => new RegExp(`\\b${name}="?([^",]*)`, "i").exec(challenge)?.[1] ?? "";
    const realm = URL.parse(parameter("realm"));
    if (!realm) return;
    realm.searchParams.set("service", parameter("service"));
    realm.searchParams.set("scope", `repository:${this.#image.repository}:pull`);
    // Try anonymously last. A public image also needs a token, and can be pulled even if the credentials
    // expired.
    for (const login of [...logins, undefined]) {
      const answer = await this.#send(realm, "application/json", login);
      if (answer.status >= 500 || answer.status === 429) throw await refusalOf(answer, "a token");
      const { token, access_token: accessToken } = await jsonOf(answer);
      const given = token || accessToken;
      // Skip a malformed token, which `fetch` would quote in its error.
      if (typeof given === "string" && /^[!-~]+$/.test(given)) yield `Bearer ${given}`;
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
      (url.protocol === "http:" && (this.#origin.protocol === "http:" || mayBePlain(url, insecure)));
    if (!isAllowed || url.username || url.password)
      throw unavailable(
        `The registry sends us to ${url.protocol}//${url.host}, which is not a plain HTTPS URL.`,
      );

    const headers = { accept, "accept-encoding": "identity", ...(authorization && { authorization }) };
    const answer = await fetch(url, { headers, signal, redirect: "manual" }).catch((error: unknown) => {
      throw unreachable(url, error);
    });
    const location = answer.status >= 300 && answer.status < 400 && answer.headers.get("location");
    const next = location && URL.parse(location, url.href);
    if (!next) return answer;
    await answer.body?.cancel();
    if (redirects === MOST_REDIRECTS) throw unavailable("The registry redirects without end.");
    return this.#send(next, accept, next.origin === url.origin ? authorization : undefined, redirects + 1);
  }
}

function unavailable(message: string, options?: ErrorOptions): Failure {
  return new Failure(502, "RegistryUnavailable", message, options);
}

/**
 * Returns the error for a failed connection. It names only the host, because a presigned URL has credentials.
 */
function unreachable({ host }: URL, error: unknown): Failure {
  const cause = error instanceof Error && error.cause ? error.cause : error;
  const advice = /^ERR_SSL_(WRONG_VERSION|PACKET_LENGTH)/.test(errorCodeOf(error) ?? "")
    ? "it does not speak TLS. The operator can allow that in the chart's fetcher.allowInsecureRegistries."
    : `${messageOf(cause).trim()}.`;
  return unavailable(`The connection to ${host} has failed: ${advice}`, { cause });
}

/**
 * Yields the body, and reports a read error as a failed connection so that it is not mistaken for an invalid
 * image.
 */
async function* guarded(url: URL, body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield* body;
  } catch (error) {
    throw unreachable(url, error);
  }
}

async function jsonOf({ body }: Response): Promise<Record<string, unknown>> {
  const value = body && (await readLimited(body, MIB).then(parseJson, () => undefined));
  return isRecord(value) ? value : {};
}

async function refusalOf(answer: Response, wanted: string): Promise<Failure> {
  const { errors } = await jsonOf(answer);
  const [first] = Array.isArray(errors) ? (errors as unknown[]) : [];
  const detail =
    isRecord(first) && typeof first.message === "string" ? ` (${first.message.slice(0, 200)})` : "";
  const said = `The registry answers ${answer.status}${detail} for ${wanted}.`;
  if (answer.status === 404) return new Failure(404, "ImageNotFound", `${said} Push it, or mend its name.`);
  if (answer.status !== 401 && answer.status !== 403) return unavailable(said);
  return new Failure(403, DENIED, `${said} Check its name, and give a login in oci.imagePullSecrets.`);
}

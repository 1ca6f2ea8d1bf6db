/** The reading half of the OCI distribution protocol. */
import { BlockList, isIP } from "node:net";
import { isRecord, parseJson } from "../../base/data.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { Failure } from "../errors.ts";
import { DOCKER_HUB, type Reference } from "./reference.ts";

export interface Access {
  /** Each is `user:password` in base64. */
  logins: string[];
  /** Hosts, with their ports, that need not speak TLS. */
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

/** As in Fission, localhost and private addresses need not be listed. */
export function mayBePlain({ host, hostname }: URL, insecure: string[]): boolean {
  const address = hostname.replace(/^\[|\]$/g, "");
  if (insecure.includes(host) || /(^|\.)localhost$/.test(hostname)) return true;
  return isIP(address) > 0 && NEARBY.check(address, isIP(address) === 6 ? "ipv6" : "ipv4");
}

/** One repository of a registry, for the length of one pull. */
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

  /** `path` is such as `manifests/latest`. What it gives has yet to be checked against its digest. */
  async get(path: string, accept = "*/*"): Promise<AsyncIterable<Buffer>> {
    const send = () =>
      this.#send(new URL(`/v2/${this.#image.repository}/${path}`, this.#origin), accept, this.#authorization);
    let answer = await send().catch((error: unknown) => {
      if (!this.#fallBackToPlain(error)) throw error;
      return send();
    });
    this.#hasAnswered = true;

    // Only the registry may say where a login goes, and not a host that it has sent us to.
    const isOwn = new URL(answer.url).origin === this.#origin.origin;
    const challenge = isOwn && answer.status === 401 && answer.headers.get("www-authenticate");
    if (challenge) {
      for await (const authorization of this.#answersTo(challenge)) {
        await answer.body?.cancel();
        this.#authorization = authorization;
        answer = await send();
        // Some registries answer 404 to a login that may not see the repository.
        if (![401, 403, 404].includes(answer.status)) break;
      }
    }
    if (answer.ok && answer.body) return guarded(new URL(answer.url), answer.body);
    throw await refusalOf(answer, path);
  }

  /** A bad certificate is no reason to go without one. */
  #fallBackToPlain(error: unknown): boolean {
    const speaksTls = /CERT|SIGNATURE/.test(errorCodeOf(error) ?? "");
    if (this.#hasAnswered || speaksTls || !mayBePlain(this.#origin, this.#access.insecure)) return false;
    this.#origin.protocol = "http:";
    return true;
  }

  async *#answersTo(challenge: string): AsyncGenerator<string> {
    const logins = this.#access.logins.map((login) => `Basic ${login}`);
    if (!/^bearer\b/i.test(challenge)) return yield* logins;

    const parameter = (name: string) => new RegExp(`\\b${name}="?([^",]*)`, "i").exec(challenge)?.[1] ?? "";
    const realm = URL.parse(parameter("realm"));
    if (!realm) return;
    realm.searchParams.set("service", parameter("service"));
    realm.searchParams.set("scope", `repository:${this.#image.repository}:pull`);
    // A public image needs a token too, and is still to be had when a login has expired.
    for (const login of [...logins, undefined]) {
      const answer = await this.#send(realm, "application/json", login);
      if (answer.status >= 500 || answer.status === 429) throw await refusalOf(answer, "a token");
      const { token, access_token: accessToken } = await jsonOf(answer);
      const given = token || accessToken;
      // `fetch` would quote a malformed one in its error.
      if (typeof given === "string" && /^[!-~]+$/.test(given)) yield `Bearer ${given}`;
    }
  }

  /** Follows redirects, and leaves `authorization` behind at the first that changes the origin. */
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

/** Without the URL's query, where a signed one keeps its credentials. */
function unreachable({ host }: URL, error: unknown): Failure {
  const cause = error instanceof Error && error.cause ? error.cause : error;
  const advice = /^ERR_SSL_(WRONG_VERSION|PACKET_LENGTH)/.test(errorCodeOf(error) ?? "")
    ? "it does not speak TLS. The operator can allow that in the chart's fetcher.allowInsecureRegistries."
    : `${messageOf(cause).trim()}.`;
  return unavailable(`The connection to ${host} has failed: ${advice}`, { cause });
}

/** Tells a connection that breaks from content that is bad. */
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

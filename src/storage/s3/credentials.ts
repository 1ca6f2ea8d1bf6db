import { readFile } from "node:fs/promises";
import { isRecord, parseJson } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { isSuccess } from "../../base/http-client.ts";
import type { Logger } from "../../base/log.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { StoreError } from "../store.ts";
import { exchange, refusal, ServiceError, textFrom, type Outgoing } from "./exchange.ts";
import { textIn } from "./xml.ts";

export interface Keys {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

/** Who we are to S3. The node's own identity, from its metadata service, is deliberately not among these. */
export type Identity =
  | ({ kind: "keys" } & Keys)
  | { kind: "web-identity"; sts: URL; tokenFile: string; roleArn?: string; sessionName: string }
  | { kind: "container"; url: URL; tokenFile?: string; token?: string };

interface Lease {
  keys: Keys;
  renewAt: number;
  expiresAt: number;
}

const RETRY_MS = 10 * SECOND;

/** Keeps temporary keys fresh. They are renewed from halfway through their life, and no request waits for that. */
export class Credentials {
  readonly #identity: Identity;
  readonly #log: Logger;
  readonly #now: () => number;
  #lease?: Lease;
  #renewal?: Promise<Lease>;

  constructor(identity: Identity, log: Logger, now = Date.now) {
    this.#identity = identity;
    this.#log = log;
    this.#now = now;
  }

  async get(): Promise<Keys> {
    const [identity, lease, now] = [this.#identity, this.#lease, this.#now()];
    if (identity.kind === "keys") return identity;
    if (!lease || now >= lease.expiresAt) return (await this.#renew(identity)).keys;
    if (now >= lease.renewAt) {
      lease.renewAt = now + RETRY_MS;
      this.#renew(identity).catch((error: unknown) =>
        this.#log.warn("could not renew the credentials for S3; the present ones still hold", { error }),
      );
    }
    return lease.keys;
  }

  /** S3 has refused these keys. Says whether others can be had. */
  discard(keys: Keys): boolean {
    if (this.#lease?.keys === keys) this.#lease = undefined;
    return this.#identity.kind !== "keys";
  }

  #renew(identity: Exclude<Identity, Keys>): Promise<Lease> {
    const renew = async () => {
      const issued = await (identity.kind === "container" ? fromContainer(identity) : fromSts(identity));
      return (this.#lease = leaseOf(issued, this.#now()));
    };
    return (this.#renewal ??= renew().finally(() => (this.#renewal = undefined)));
  }
}

type Issued = Partial<Record<"AccessKeyId" | "SecretAccessKey" | "Token" | "Expiration", unknown>>;

function leaseOf({ AccessKeyId, SecretAccessKey, Token, Expiration }: Issued, now: number): Lease {
  const life = Date.parse(String(Expiration)) - now;
  if (
    typeof AccessKeyId !== "string" ||
    typeof SecretAccessKey !== "string" ||
    typeof Token !== "string" ||
    !(life > 0)
  )
    throw new StoreError("the credentials that were issued for S3 are incomplete, or have expired");
  return {
    keys: { accessKeyId: AccessKeyId, secretAccessKey: SecretAccessKey, sessionToken: Token },
    renewAt: now + life / 2,
    // Early, so that they do not end while a request is on its way.
    expiresAt: now + life - Math.min(life / 4, MINUTE),
  };
}

async function fromSts({
  sts,
  tokenFile,
  roleArn,
  sessionName,
}: Identity & { kind: "web-identity" }): Promise<Issued> {
  const form = new URLSearchParams({
    Action: "AssumeRoleWithWebIdentity",
    Version: "2011-06-15",
    RoleSessionName: sessionName,
    WebIdentityToken: await tokenIn(tokenFile),
    ...(roleArn && { RoleArn: roleArn }),
  });
  const headers = { "content-type": "application/x-www-form-urlencoded" };
  const xml = await ask(sts, { method: "POST", headers, body: form.toString() });
  return {
    AccessKeyId: textIn(xml, "AccessKeyId"),
    SecretAccessKey: textIn(xml, "SecretAccessKey"),
    Token: textIn(xml, "SessionToken"),
    Expiration: textIn(xml, "Expiration"),
  };
}

async function fromContainer({ url, tokenFile, token }: Identity & { kind: "container" }): Promise<Issued> {
  const authorization = tokenFile ? await tokenIn(tokenFile) : token;
  const issued = parseJson(await ask(url, { headers: authorization ? { authorization } : {} }));
  return isRecord(issued) ? issued : {};
}

/** Read each time, because the kubelet replaces it. */
async function tokenIn(path: string): Promise<string> {
  try {
    return (await readFile(path, "utf8")).trim();
  } catch (cause) {
    throw new StoreError(`the token for S3's credentials cannot be read: ${messageOf(cause)}`, { cause });
  }
}

async function ask(url: URL, outgoing: Outgoing): Promise<string> {
  const answer = await exchange(url, outgoing);
  const text = await textFrom(url, answer);
  if (isSuccess(answer)) return text;
  const { message } = refusal(url, answer, text);
  // With no status, which could be taken for S3's word on an object.
  throw new (answer.status >= 500 || answer.status === 429 ? ServiceError : StoreError)(
    `no credentials for S3: ${message}`,
  );
}

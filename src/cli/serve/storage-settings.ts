import { posix } from "node:path";
import { Path } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { mountedPath } from "../../base/pod-root.ts";
import { LONGEST_TIMER_MS, MINUTE, SECOND } from "../../base/time.ts";
import type { Identity } from "../../storage/s3/credentials.ts";
import type { S3Settings } from "../../storage/s3/store.ts";
import type { StorageSettings } from "../../storage/storage.ts";
import { choiceSetting, flagSetting, secondsSetting, tenancyMode, textSetting } from "../settings.ts";

const WEEK_SECONDS = 7 * 24 * 60 * 60;

export function storageSettings(): StorageSettings {
  const isLocal = choiceSetting("CLADDING_STORAGE_TYPE", ["local", "s3"]) === "local";
  return {
    place: isLocal
      ? { volume: mountedPath(Path.archives), isShared: flagSetting("CLADDING_VOLUME_IS_SHARED", false) }
      : s3Settings(),
    acceptStockCli: flagSetting("CLADDING_ACCEPT_STOCK_CLI", true),
    pruning: {
      enabled: flagSetting("PRUNE_ENABLED", true),
      intervalMs: pruneInterval(),
      quarantineMs: secondsSetting("CLADDING_PRUNE_QUARANTINE", WEEK_SECONDS) * SECOND,
      seesAllPackages: tenancyMode() !== "static",
    },
  };
}

function pruneInterval(): number {
  const [, count, seconds] = /^([1-9]\d*)(s)?$/.exec(textSetting("PRUNE_INTERVAL", "60")) ?? [];
  if (!count) throw new UserError("PRUNE_INTERVAL must be a number of minutes above 0, such as 60.");
  return Math.min(Number(count) * (seconds ? SECOND : MINUTE), LONGEST_TIMER_MS);
}

const optional = (name: string) => textSetting(name, "") || undefined;

function s3Settings(): S3Settings {
  const region = optional("STORAGE_S3_REGION") ?? optional("AWS_REGION") ?? "us-east-1";
  const name = textSetting("STORAGE_S3_BUCKET_NAME");
  for (const [what, value] of Object.entries({ STORAGE_S3_BUCKET_NAME: name, STORAGE_S3_REGION: region })) {
    if (!/^\w[\w.-]*$/.test(value)) throw new UserError(`${what} is "${value}". Give the name alone.`);
  }
  return {
    bucket: { url: bucketUrl(name, region), region },
    prefix: keyPrefix(),
    identity: identity(region),
  };
}

function amazon(service: string, region: string): string {
  return `${service}.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`;
}

/** An endpoint with no scheme is plain HTTP, as in Fission, unless it is Amazon's. */
function bucketUrl(name: string, region: string): string {
  const given = optional("STORAGE_S3_ENDPOINT") ?? amazon("s3", region);
  const isAmazon = /\.amazonaws\.com(\.cn)?\/?$/.test(given);
  const url = webUrl(
    "STORAGE_S3_ENDPOINT",
    given.includes("://") ? given : `http${isAmazon ? "s" : ""}://${given}`,
  );
  if (url.host === "s3.amazonaws.com") url.host = amazon("s3", region);
  // Amazon's certificate does not cover a name with dots.
  return isAmazon && !name.includes(".") ? `${url.protocol}//${name}.${url.host}` : `${url.origin}/${name}`;
}

function keyPrefix(): string {
  const given = textSetting("STORAGE_S3_SUB_DIR", "");
  const folders = posix.normalize(given).split("/");
  if (folders.includes("..") || folders.includes("_tenant_"))
    throw new UserError(
      `STORAGE_S3_SUB_DIR is "${given}". Choose a folder with no ".." or "_tenant_" in it.`,
    );
  return folders.flatMap((folder) => (["", "."].includes(folder) ? [] : `${folder}/`)).join("");
}

/** Keys come first. The other variables are those that EKS sets for a ServiceAccount, in the order of Amazon's SDKs. */
function identity(region: string): Identity {
  for (const prefix of ["STORAGE_S3", "AWS"]) {
    const [id, secret] = [`${prefix}_ACCESS_KEY_ID`, `${prefix}_SECRET_ACCESS_KEY`];
    if (!optional(id) && !optional(secret)) continue;
    const sessionToken = optional(`${prefix}_SESSION_TOKEN`);
    return { kind: "keys", accessKeyId: textSetting(id), secretAccessKey: textSetting(secret), sessionToken };
  }
  const tokenFile = optional("AWS_WEB_IDENTITY_TOKEN_FILE");
  if (tokenFile) {
    const sts = optional("AWS_ENDPOINT_URL_STS") ?? `https://${amazon("sts", region)}`;
    return {
      kind: "web-identity",
      sts: webUrl("AWS_ENDPOINT_URL_STS", sts),
      tokenFile,
      roleArn: optional("AWS_ROLE_ARN"),
      sessionName: textSetting("AWS_ROLE_SESSION_NAME", "cladding-storagesvc"),
    };
  }
  const agent = optional("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  if (agent) {
    return {
      kind: "container",
      url: agentUrl(agent),
      tokenFile: optional("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
      token: optional("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    };
  }
  throw new UserError(
    "There are no credentials for S3. Set persistence.s3.existingSecret, or give the ServiceAccount of storagesvc a role.",
  );
}

/** Loopback, and the addresses at which the agent of EKS Pod Identity listens on each node. */
const ON_THIS_NODE = /^(localhost|127(\.\d+){3}|\[::1\]|169\.254\.170\.23|\[fd00:ec2::23\])$/;

function agentUrl(given: string): URL {
  const name = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
  const url = webUrl(name, given);
  if (url.protocol === "https:" || ON_THIS_NODE.test(url.hostname)) return url;
  throw new UserError(`${name} would send our token to ${url.host} in the clear. Use https.`);
}

/** The value is not quoted, since it may hold a password. */
function webUrl(name: string, given: string): URL {
  const url = URL.parse(given);
  if (url && ["http:", "https:"].includes(url.protocol) && !url.username && !url.password) return url;
  throw new UserError(`${name} must be a URL with no login in it, such as https://store.example:9000.`);
}

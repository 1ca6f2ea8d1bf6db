/** Reads the settings of storagesvc from environment variables. */

import { posix } from "node:path";
import { Path } from "../api/names.ts";
import { UserError } from "../base/errors.ts";
import { mountedPath } from "../base/pod-root.ts";
import { MAX_TIMER_MS, MINUTE, SECOND } from "../base/time.ts";
import type { S3Settings } from "./s3/settings.ts";
import type { StorageSettings } from "./storage.ts";
import { choiceSetting, flagSetting, secondsSetting, tenancyMode, textSetting } from "../component/env.ts";

const WEEK_SECONDS = 7 * 24 * 60 * 60;

export function storageSettings(): StorageSettings {
  const isLocal = choiceSetting("CLADDING_STORAGE_TYPE", ["local", "s3"]) === "local";
  return {
    backend: isLocal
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
  return Math.min(Number(count) * (seconds ? SECOND : MINUTE), MAX_TIMER_MS);
}

const optional = (name: string) => textSetting(name, "") || undefined;

function s3Settings(): S3Settings {
  const region = optional("STORAGE_S3_REGION") ?? optional("AWS_REGION") ?? "us-east-1";
  const name = textSetting("STORAGE_S3_BUCKET_NAME");
  for (const [what, value] of Object.entries({ STORAGE_S3_BUCKET_NAME: name, STORAGE_S3_REGION: region })) {
    if (!/^\w[\w.-]*$/.test(value)) throw new UserError(`${what} is "${value}". Give the name alone.`);
  }
  return {
    bucket: { name, region, endpoint: endpoint() },
    prefix: keyPrefix(),
    keys: keys(),
    scratch: mountedPath(Path.archives),
  };
}

/**
 * Returns the origin of the S3 endpoint. As in Fission, an endpoint without a scheme uses plain HTTP, unless
 * it is on AWS.
 */
function endpoint(): string | undefined {
  const value = optional("STORAGE_S3_ENDPOINT");
  if (!value) return undefined;
  const isAmazon = /\.amazonaws\.com(\.cn)?\/?$/.test(value);
  const url = URL.parse(value.includes("://") ? value : `http${isAmazon ? "s" : ""}://${value}`);
  // The error does not quote the value, because the value may contain a password.
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password)
    throw new UserError(
      "STORAGE_S3_ENDPOINT must be a URL with no login in it, such as https://store.example:9000.",
    );
  // For the global AWS endpoint, the SDK chooses the endpoint of the region.
  return url.host === "s3.amazonaws.com" ? undefined : url.origin;
}

function keyPrefix(): string {
  const value = textSetting("STORAGE_S3_SUB_DIR", "");
  const folders = posix.normalize(value).split("/");
  if (folders.includes("..") || folders.includes("_tenant_"))
    throw new UserError(
      `STORAGE_S3_SUB_DIR is "${value}". Choose a folder with no ".." or "_tenant_" in it.`,
    );
  return folders.flatMap((folder) => (["", "."].includes(folder) ? [] : `${folder}/`)).join("");
}

/**
 * Returns static credentials, if any are set. The SDK could read the `AWS_` variables itself, but it would
 * keep the line break in which a Secret's value often ends.
 */
function keys(): S3Settings["keys"] {
  for (const prefix of ["STORAGE_S3", "AWS"]) {
    const [id, secret] = [`${prefix}_ACCESS_KEY_ID`, `${prefix}_SECRET_ACCESS_KEY`];
    if (!optional(id) && !optional(secret)) continue;
    const sessionToken = optional(`${prefix}_SESSION_TOKEN`);
    return { accessKeyId: textSetting(id), secretAccessKey: textSetting(secret), sessionToken };
  }
  return undefined;
}

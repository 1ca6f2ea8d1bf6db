/** Finds the registry credentials for an image in an image pull Secret. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { isRecord, parseJson } from "../../base/data.ts";
import { canonicalRegistry, type ImageReference } from "./reference.ts";

/**
 * Returns the Secret's `user:password` pairs for an image in base64, the most specific match first. Returns
 * `undefined` if the Secret is not a pull Secret.
 */
export function credentialsFor({ data = {} }: Secret, image: ImageReference): string[] | undefined {
  const text = (key: string) => Buffer.from(data[key] ?? "", "base64").toString();
  const config = parseJson(text(".dockerconfigjson").trim());
  const entries = isRecord(config) ? config.auths : parseJson(text(".dockercfg").trim());
  if (!isRecord(entries)) return undefined;
  return Object.keys(entries)
    .filter((scope) => scopeMatches(scope, image))
    .sort((a, b) => b.length - a.length)
    .flatMap((scope) => encodeCredentials(entries[scope]) ?? []);
}

/**
 * Matches a scope as the kubelet does. A scope is a host, whose labels may be `*`, and an optional path
 * prefix.
 */
function scopeMatches(scope: string, { registry, repository }: ImageReference): boolean {
  const [host = "", ...path] = scope
    .replace(/^https?:\/\//, "")
    .split("/")
    .filter(Boolean);
  const [wanted, labels] = [canonicalRegistry(host).split("."), registry.split(".")];
  const folders = repository.split("/");
  const isApiRoot = /^v[12]$/.test(path.join("/"));
  return (
    wanted.length === labels.length &&
    wanted.every((label, i) => label === "*" || label === labels[i]) &&
    (isApiRoot || path.every((folder, i) => folder === folders[i]))
  );
}

function encodeCredentials(entry: unknown): string | undefined {
  const { auth, username, password } = isRecord(entry) ? entry : {};
  // Decode and encode again, because the `base64` command wraps its lines and `echo` adds a newline.
  const encoded = (pair: string) => Buffer.from(pair.replace(/\r?\n$/, "")).toString("base64");
  if (typeof auth === "string" && auth) return encoded(Buffer.from(auth, "base64").toString());
  return typeof username === "string" && typeof password === "string"
    ? encoded(`${username}:${password}`)
    : undefined;
}

/** Finds the registry credentials for an image in an image pull Secret. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { isRecord, parseJson } from "../../base/data.ts";
import { canonicalRegistry, type Reference } from "./reference.ts";

/**
 * Returns the Secret's `user:password` pairs for an image in base64, the most specific match first. Returns
 * `undefined` if the Secret is not a pull Secret.
 */
export function loginsIn({ data = {} }: Secret, image: Reference): string[] | undefined {
  const read = (key: string) =>
    parseJson(
      Buffer.from(data[key] ?? "", "base64")
        .toString()
        .trim(),
    );
  const config = read(".dockerconfigjson");
  const entries = isRecord(config) ? config.auths : read(".dockercfg");
  if (!isRecord(entries)) return undefined;
  return Object.keys(entries)
    .filter((scope) => covers(scope, image))
    .sort((a, b) => b.length - a.length)
    .flatMap((scope) => loginOf(entries[scope]) ?? []);
}

/**
 * Matches a scope as the kubelet does. A scope is a host, whose labels may be `*`, and an optional path
 * prefix.
 */
function covers(scope: string, { registry, repository }: Reference): boolean {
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

function loginOf(entry: unknown): string | undefined {
  const { auth, username, password } = isRecord(entry) ? entry : {};
  // Decode and encode again, because the `base64` command wraps its lines and `echo` adds a newline.
  const encoded = (pair: string) => Buffer.from(pair.replace(/\r?\n$/, "")).toString("base64");
  if (typeof auth === "string" && auth) return encoded(Buffer.from(auth, "base64").toString());
  return typeof username === "string" && typeof password === "string"
    ? encoded(`${username}:${password}`)
    : undefined;
}

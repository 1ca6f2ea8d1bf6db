/** Chooses the proxy for an API server by kubectl's rules, which differ from undici's. */

import { canonicalAddress, inRanges, isLoopback } from "../base/addresses.ts";
import { UserError } from "../base/errors.ts";
import type { RestConfig } from "./rest-config.ts";
import { hostOfUrl, portOfUrl } from "./tls.ts";

export function proxyFor(
  { server, proxyUrl }: Pick<RestConfig, "server" | "proxyUrl">,
  env = process.env,
): URL | undefined {
  if (proxyUrl) return parseProxy(proxyUrl, "The kubeconfig's proxy-url");
  const url = new URL(server);
  const variable = url.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const given = env[variable] || env[variable.toLowerCase()];
  if (!given || isExempt(url, env.NO_PROXY || env.no_proxy || "")) return undefined;
  return parseProxy(given.includes("://") ? given : `http://${given}`, variable);
}

function parseProxy(text: string, source: string): URL {
  const url = URL.parse(text);
  if (url?.host && /^(https?|socks5h?):$/.test(url.protocol)) return url;
  // The URL is not quoted, because it may hold a password.
  throw new UserError(`${source} must be a URL that starts with http://, https:// or socks5://.`);
}

function isExempt(server: URL, noProxy: string): boolean {
  const host = hostOfUrl(server);
  const address = canonicalAddress(host);
  const entries = noProxy
    .toLowerCase()
    .split(",")
    .map((entry) => entry.trim());
  if (host === "localhost" || entries.includes("*")) return true;
  if (address && (isLoopback(address) || inRanges(entries)(address))) return true;

  return entries.some((entry) => {
    const [, name = entry, port] = /^\[(.*)\](?::(\d+))?$/.exec(entry) ?? /^([^:]*):(\d+)$/.exec(entry) ?? [];
    if (!name || (port && Number(port) !== portOfUrl(server))) return false;
    if (address) return canonicalAddress(name) === address;
    // "example.com" matches that host and its subdomains. ".example.com" matches only the subdomains.
    return host === name || host.endsWith(`.${name.replace(/^\*?\./, "")}`);
  });
}

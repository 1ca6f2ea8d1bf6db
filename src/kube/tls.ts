/** The TLS options for connections to an API server. */

import { isIP } from "node:net";
import { checkServerIdentity, type ConnectionOptions } from "node:tls";
import type { RestConfig, Credentials } from "./rest-config.ts";

/** Returns a URL's host name, without the brackets of an IPv6 address. */
export function hostOfUrl(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

export function portOfUrl(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

/** Returns TLS options that accept the same certificates as kubectl. */
export function tlsOptions(
  { server, tls }: Pick<RestConfig, "server" | "tls">,
  { cert, key }: Credentials,
): ConnectionOptions {
  const url = new URL(server);
  const name = tls.servername || hostOfUrl(url);
  return {
    ...tls,
    cert,
    key,
    host: hostOfUrl(url),
    port: portOfUrl(url),
    // The cluster's CA may be an intermediate certificate whose issuer is not in the kubeconfig. The option
    // is off without a CA, because on Node 20 it makes Node ignore NODE_EXTRA_CA_CERTS.
    allowPartialTrustChain: Boolean(tls.ca),
    // SNI does not allow an IP address, but the certificate is still checked against it.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
  };
}

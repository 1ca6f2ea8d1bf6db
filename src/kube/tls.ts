import { isIP } from "node:net";
import { checkServerIdentity, type ConnectionOptions } from "node:tls";
import type { RestConfig, Credentials } from "./rest-config.ts";

/** Without the brackets of an IPv6 address. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

/** For every TLS connection to an API server. They accept the certificates that kubectl does. */
export function tlsOptions(
  { server, tls }: Pick<RestConfig, "server" | "tls">,
  { cert, key }: Credentials,
): ConnectionOptions {
  const url = new URL(server);
  const name = tls.servername || hostOf(url);
  return {
    ...tls,
    cert,
    key,
    host: hostOf(url),
    port: portOf(url),
    // The cluster's CA may be an intermediate certificate, whose own issuer we are not given. Without a CA it is off,
    // since on Node 20 it drops NODE_EXTRA_CA_CERTS.
    allowPartialTrustChain: Boolean(tls.ca),
    // SNI takes no IP address, but the certificate is still checked against it.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
  };
}

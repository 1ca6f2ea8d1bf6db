/** Defines the OpenID Connect issuers that an administrator lists, and validates that list. */

import { X509Certificate } from "node:crypto";
import { isRecord } from "../base/data.ts";
import { UserError } from "../base/errors.ts";

/** The router's environment variable. It holds a JSON list of `IssuerSettings`. */
export const ISSUERS_VARIABLE = "CLADDING_OIDC_ISSUERS";

export interface IssuerSettings {
  /** The exact value of the `iss` claim. */
  issuer: string;
  /** Where the issuer publishes its public keys. Without it, the router reads the issuer's discovery document. */
  jwksUri?: string;
  /** The CA certificates of the issuer's server, as PEM. Without it, the router trusts the public CAs. */
  ca?: string;
}

/** Returns whether keys may be read from this URL. Over plain HTTP, anyone on the network could replace them. */
export function isSecureUrl(text: unknown): text is string {
  if (typeof text !== "string" || !URL.canParse(text)) return false;
  const { protocol, hostname } = new URL(text);
  return (
    protocol === "https:" || (protocol === "http:" && /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname))
  );
}

export function parseIssuers(list: unknown): IssuerSettings[] {
  if (!Array.isArray(list) || !list.every(isRecord))
    throw new UserError(`${ISSUERS_VARIABLE} must be a JSON list of objects that each have an "issuer".`);
  return list.map(({ issuer, jwksUri, ca }) => ({
    issuer: checkedUrl(issuer),
    jwksUri: jwksUri ? checkedUrl(jwksUri) : undefined,
    ca: ca === undefined ? undefined : checkedCa(ca),
  }));
}

function checkedUrl(url: unknown): string {
  if (isSecureUrl(url)) return url;
  throw new UserError(
    `${JSON.stringify(url)} is not a valid URL of an OIDC issuer. It must begin with https://, or be http:// on a loopback address.`,
  );
}

/** Returns only the certificates, so that a private key in the same file is not passed on. */
function checkedCa(text: unknown): string {
  const certificates = String(text).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [
    "",
  ];
  try {
    return certificates.map((each) => new X509Certificate(each).toString()).join("");
  } catch {
    throw new UserError(
      'The CA of an OIDC issuer must be PEM text, with a line "-----BEGIN CERTIFICATE-----".',
    );
  }
}

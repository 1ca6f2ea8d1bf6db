/** Creates TLS certificates for test servers. */

import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

async function issue(
  name: string,
  extension: x509.Extension,
  by?: { name: string; privateKey: webcrypto.CryptoKey },
) {
  const { publicKey, privateKey } = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${name}`,
    issuer: `CN=${by?.name ?? name}`,
    notBefore: new Date(Date.now() - 60_000),
    signingAlgorithm: ALGORITHM,
    signingKey: by?.privateKey ?? privateKey,
    publicKey,
    extensions: [extension],
  });
  return { name, privateKey, pem: certificate.toString() };
}

/**
 * Returns a server certificate for these names and addresses. `ca` is its issuer, an intermediate that `root`
 * has signed.
 */
export async function serverCertificate(...names: string[]) {
  const authority = new x509.BasicConstraintsExtension(true);
  const root = await issue("root", authority);
  const intermediate = await issue("intermediate", authority, root);
  const valid = names.map((value) => ({ type: isIP(value) ? ("ip" as const) : ("dns" as const), value }));
  const server = await issue("server", new x509.SubjectAlternativeNameExtension(valid), intermediate);
  const key = KeyObject.from(server.privateKey).export({ type: "pkcs8", format: "pem" });
  return { root: root.pem, ca: intermediate.pem, cert: `${server.pem}\n${intermediate.pem}`, key };
}

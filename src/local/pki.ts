/** Creates the certificates and keys of the embedded cluster. */

import "reflect-metadata";
import { generateKeyPairSync, KeyObject, webcrypto } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdtemp, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import * as x509 from "@peculiar/x509";
import { LOOPBACK } from "../kube/address-resolver.ts";

/**
 * The certificate subjects, by CA. etcd has its own CA, so that an API client cannot bypass RBAC by
 * connecting to etcd.
 */
const IDENTITIES = {
  "cluster-ca": { admin: "CN=admin, O=system:masters", apiserver: "CN=kube-apiserver", node: "CN=node" },
  "etcd-ca": { etcd: "CN=etcd", "etcd-client": "CN=kube-apiserver" },
} as const;

type Authority = keyof typeof IDENTITIES;
export type CertificateAndKey = { [A in Authority]: keyof (typeof IDENTITIES)[A] }[Authority];

export interface Pki {
  cert(name: CertificateAndKey | Authority): string;
  key(name: CertificateAndKey | "service-accounts"): string;
}

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 24 * 60 * 60 * 1000;

/**
 * Returns the paths of the certificates and keys, and creates them on the first start, valid for `addresses`.
 */
export async function ensurePki(dir: string, addresses = [LOOPBACK]): Promise<Pki> {
  if (!existsSync(dir)) {
    const staged = await mkdtemp(`${dir}-`);
    for (const [name, content] of await generate(addresses))
      await writeFile(join(staged, name), content, { mode: 0o600 });
    await rename(staged, dir);
  }
  return { cert: (name) => join(dir, `${name}.crt`), key: (name) => join(dir, `${name}.key`) };
}

/** Returns the PEM files by name. The CA keys are discarded, because nothing is signed later. */
async function generate(addresses: string[]): Promise<Map<string, string | Buffer>> {
  const files = new Map<string, string | Buffer>();
  const pem = (key: KeyObject) => key.export({ type: "pkcs8", format: "pem" });
  const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const common = {
    signingAlgorithm: ALGORITHM,
    notBefore: new Date(Date.now() - DAY_MS),
    notAfter: new Date(Date.now() + 3650 * DAY_MS),
  };

  for (const [authority, identities] of Object.entries(IDENTITIES)) {
    const keys = await newKeys();
    const extensions = [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ];
    const ca = await x509.X509CertificateGenerator.createSelfSigned({
      ...common,
      name: `CN=${authority}`,
      keys,
      extensions,
    });
    files.set(`${authority}.crt`, ca.toString());

    for (const [name, subject] of Object.entries(identities)) {
      const { publicKey, privateKey } = await newKeys();
      const signer = { issuer: ca.subject, signingKey: keys.privateKey };
      const leaf = await x509.X509CertificateGenerator.create({
        ...common,
        ...signer,
        subject,
        publicKey,
        extensions: leafExtensions(addresses),
      });
      files.set(`${name}.crt`, leaf.toString()).set(`${name}.key`, pem(KeyObject.from(privateKey)));
    }
  }
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return files.set("service-accounts.key", privateKey.export({ type: "sec1", format: "pem" }));
}

function leafExtensions(addresses: string[]): x509.Extension[] {
  return [
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
    new x509.SubjectAlternativeNameExtension([
      ...addresses.map((value) => ({ type: "ip" as const, value })),
      { type: "dns", value: "localhost" },
    ]),
  ];
}

/** Encrypts a part of a signed request with AES-256-GCM, for the holder of the key that signs the request. */

import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";

const CIPHER = "aes-256-gcm";
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

/** The signing key itself is never used for a second purpose. */
const cipherKeyOf = (key: Buffer) => createHmac("sha256", key).update("cladding-seal-v1").digest();

export function seal(key: Buffer, value: unknown): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, cipherKeyOf(key), nonce);
  const parts = [nonce, cipher.update(JSON.stringify(value)), cipher.final(), cipher.getAuthTag()];
  return Buffer.concat(parts).toString("base64");
}

/** Returns the value, or `undefined` if none of the keys has sealed it. */
export function unseal(keys: Buffer[], sealed: string): unknown {
  const bytes = Buffer.from(sealed, "base64");
  for (const key of keys) {
    try {
      const nonce = bytes.subarray(0, NONCE_BYTES);
      const decipher = createDecipheriv(CIPHER, cipherKeyOf(key), nonce, { authTagLength: TAG_BYTES });
      decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
      const parts = [decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()];
      return JSON.parse(Buffer.concat(parts).toString());
    } catch {
      /** Another key may match. */
    }
  }
  return undefined;
}

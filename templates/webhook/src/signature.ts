import { createHmac, timingSafeEqual } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const SECRET = "my-project-signing-keys";

// The keys are read when the code loads. Cladding loads it again whenever the Secret changes.
const keys = readKeys();

/** Checks a signature of the form `sha256=HEX`, which is the HMAC of the body under one of the keys. */
export function isSigned(body: Buffer, signature = ""): boolean {
  const given = Buffer.from(signature);
  return keys.some((key) => {
    const expected = Buffer.from(`sha256=${createHmac("sha256", key).update(body).digest("hex")}`);
    return given.length === expected.length && timingSafeEqual(given, expected);
  });
}

/** Returns every value in the Secret. During a rotation, it has both the old key and the new key. */
function readKeys(): string[] {
  // Each value is the file /secrets/NAMESPACE/SECRET/NAME, and the function has only one namespace.
  const root = process.env.SECRETS_DIR ?? "/secrets";
  const [namespace = ""] = readdirSync(root);
  const dir = join(root, namespace, SECRET);
  const keys = readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8").trim());
  if (keys.length > 0 && keys.every((key) => key.length >= 16)) return keys;
  throw new Error(`The Secret ${SECRET} must contain only signing keys, each of at least 16 characters.`);
}

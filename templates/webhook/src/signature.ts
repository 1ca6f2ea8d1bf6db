import { createHmac, timingSafeEqual } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const SECRET = "my-project-signing-keys";

// Cladding starts a new pod whenever the Secret changes, so each pod reads the keys only once.
let keys: string[] | undefined;

/** Checks a signature of the form `sha256=HEX`, which is the HMAC of the body under one of the keys. */
export function isSigned(body: Buffer, signature = ""): boolean {
  // Do not read the keys while the code loads. If that failed, the old pod would go on accepting the old key.
  keys ??= readKeys();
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
  const values = readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8").trim());
  if (values.length > 0 && values.every((value) => value.length >= 16)) return values;
  throw new Error(`The Secret ${SECRET} must contain only signing keys, each of at least 16 characters.`);
}

/** Reads the credentials for the public router's login from their mounted Secret. */

import { join } from "node:path";
import { watchMountedSecret, readNonEmpty } from "./secret-files.ts";

/** The Secret with the public router's credentials, and where it is mounted. */
export const LOGIN_SECRET = "router";
export const LOGIN_DIR = "/etc/cladding/login";

/** The Secret's entries. */
export interface Login {
  username: string;
  password: string;
  jwtSigningKey: Buffer;
}

/**
 * Returns a function that reads the credentials. It throws if an entry is missing, so that no router starts
 * without it.
 */
export function mountedLogin(dir: string): () => Login {
  // A Secret that was created from a file includes the file's final newline.
  const line = (entry: string) =>
    readNonEmpty(join(dir, entry))
      ?.toString()
      .replace(/\r?\n$/, "");
  const read = () => {
    const [username, password] = [line("username"), line("password")];
    const jwtSigningKey = readNonEmpty(join(dir, "jwtSigningKey"));
    return username && password && jwtSigningKey ? { username, password, jwtSigningKey } : undefined;
  };
  return watchMountedSecret(
    read,
    `Authentication is on, but ${dir} is incomplete. ` +
      `Give Secret ${LOGIN_SECRET} the entries "username", "password" and "jwtSigningKey".`,
  );
}

/** Returns a function that reads only the signing key, for a process that verifies tokens but issues none. */
export function mountedSigningKey(dir: string): () => Buffer {
  return watchMountedSecret(
    () => readNonEmpty(join(dir, "jwtSigningKey")),
    `Authentication is on, but ${dir} has no key. Give Secret ${LOGIN_SECRET} the entry "jwtSigningKey".`,
  );
}

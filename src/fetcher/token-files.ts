/**
 * Keeps a valid token for each of the pod's functions in a file of the code volume, as the kubelet does for a
 * ServiceAccount. The runtime reads the file when the function calls another function.
 */

import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CALL_PATH, TOKEN_FILE_PREFIX, type TokenFile } from "../api/function-calls.ts";
import { parseQualifiedName } from "../api/function-target.ts";
import { Port } from "../api/names.ts";
import type { SpecializeRequest } from "../api/protocol.ts";
import { issueFunctionToken, TOKEN_LIFETIME_MS, verifiedClaims } from "../auth/function-tokens.ts";
import { isRecord, parseJson } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { SECOND } from "../base/time.ts";
import type { Fetcher } from "./fetch.ts";

const RENEW_AFTER_MS = TOKEN_LIFETIME_MS / 5;

/** A timer does not run while the machine sleeps, so the fetcher compares the time of day this often. */
const CHECK_INTERVAL_MS = 10 * SECOND;

type Source = Pick<Fetcher, "addresses" | "controlPlane" | "keys" | "namespace"> & { dirs: { code: string } };

/** Without the tenant's keys, which is when internal authentication is off, it writes no file. */
export class TokenFiles {
  readonly #fetcher: Source;
  readonly #log: Logger;
  /** By function name. `key` is absent until this process has written the file. */
  readonly #issued = new Map<string, { key?: Buffer; at: number }>();
  #timer?: NodeJS.Timeout;

  constructor(fetcher: Source, log: Logger) {
    this.#fetcher = fetcher;
    this.#log = log;
  }

  /** Gives a token to the function that is being loaded. All versions of a function have the same identity. */
  add({ LoadReq }: SpecializeRequest): void {
    // Fission's own clients may send no metadata.
    const { name = "" } = { ...LoadReq.FunctionMetadata };
    const { fn } = parseQualifiedName(name);
    if (/^[a-z0-9.-]+$/.test(fn)) this.#track(fn);
  }

  /**
   * Finds the functions that were loaded before the fetcher restarted. A function can write to the volume, so the
   * names come from the signed tokens.
   */
  resume(): void {
    const { dirs, keys } = this.#fetcher;
    for (const file of readdirSync(dirs.code, { withFileTypes: true })) {
      if (!keys || !file.isFile() || !file.name.startsWith(TOKEN_FILE_PREFIX)) continue;
      const content = parseJson(readFileSync(join(dirs.code, file.name)));
      const claims = isRecord(content) && verifiedClaims(String(content.token), () => keys("fetcher"));
      if (claims) this.#track(claims.fn.name);
    }
  }

  /** Replaces each token that is old, or that the tenant's current key has not signed. */
  renew(): void {
    const key = this.#fetcher.keys?.("fetcher")[0];
    if (!key) return;
    for (const [name, issued] of this.#issued) {
      if (issued.key?.equals(key) && Math.abs(Date.now() - issued.at) < RENEW_AFTER_MS) continue;
      try {
        this.#write(name, key);
        this.#issued.set(name, { key, at: Date.now() });
      } catch (error) {
        // A full volume must not stop a function that makes no calls.
        this.#log.warn("cannot write the function's token; will retry", { function: name, error });
      }
    }
  }

  /** Removes the tokens of the functions that have left a packed pod. */
  keepOnly(names: string[]): void {
    for (const name of this.#issued.keys()) {
      if (names.includes(name)) continue;
      this.#issued.delete(name);
      rmSync(join(this.#fetcher.dirs.code, TOKEN_FILE_PREFIX + name), { force: true });
    }
  }

  #track(name: string): void {
    if (!this.#timer) this.#timer = setInterval(() => this.renew(), CHECK_INTERVAL_MS).unref();
    this.#issued.set(name, { at: 0 });
    this.renew();
  }

  #write(name: string, key: Buffer): void {
    const { addresses, controlPlane, dirs, namespace } = this.#fetcher;
    const router = addresses.service(
      { namespace: controlPlane, name: "router-internal" },
      Port.routerInternal,
    );
    const content: TokenFile = {
      url: router + CALL_PATH,
      token: issueFunctionToken(key, { namespace, name }),
    };
    const temporary = join(dirs.code, ".new-token");
    rmSync(temporary, { force: true });
    writeFileSync(temporary, JSON.stringify(content), { flag: "wx" });
    renameSync(temporary, join(dirs.code, TOKEN_FILE_PREFIX + name));
  }
}

import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import type { TokenFile } from "../api/function-calls.ts";
import type { SpecializeRequest } from "../api/protocol.ts";
import { issueFunctionToken, TOKEN_LIFETIME_MS, verifiedClaims } from "../auth/function-tokens.ts";
import type { Keys } from "../auth/keyring.ts";
import { silentLogger } from "../base/log.ts";
import { clusterResolver } from "../kube/address-resolver.ts";
import { TokenFiles } from "./token-files.ts";

const [FIRST, SECOND] = [Buffer.from("first"), Buffer.from("second")];
const loading = (name: string) => ({ LoadReq: { FunctionMetadata: { name } } }) as SpecializeRequest;

function pod(hasKeys = true) {
  const files = scratch();
  vi.useFakeTimers();
  onTestFinished(() => (vi.useRealTimers(), files.remove()));
  const state = { keys: [FIRST] as Keys };
  const keys = hasKeys ? () => state.keys : undefined;
  const source = { addresses: clusterResolver, controlPlane: "cladding", namespace: "shop", keys };
  const read = (name: string) =>
    JSON.parse(readFileSync(join(files.dir, `.token-${name}`), "utf8")) as TokenFile;
  return {
    state,
    dir: files.dir,
    read,
    startFetcher: () => new TokenFiles({ ...source, dirs: { code: files.dir } }, silentLogger),
    claimsOf: (name: string, key: Buffer) => verifiedClaims(read(name).token, () => [key]),
  };
}

test("a token with any changed character is invalid", () => {
  const token = issueFunctionToken(FIRST, { namespace: "shop", name: "cart" });
  expect(verifiedClaims(token, () => [SECOND, FIRST])?.fn).toEqual({ namespace: "shop", name: "cart" });
  fc.assert(
    fc.property(fc.nat(token.length - 1), fc.constantFrom(..."0123abf/-.", ""), (at, text) => {
      const changed = token.slice(0, at) + text + token.slice(at + 1);
      return changed === token || !verifiedClaims(changed, () => [FIRST]);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("a version gets its function's token, which never comes close to its expiry", () => {
  const { startFetcher, claimsOf, read } = pod();
  startFetcher().add(loading("cart:cart-v2"));
  expect(read("cart").url).toBe("http://router-internal.cladding:8889/cladding/v1/invoke/");
  vi.advanceTimersByTime(3.3 * TOKEN_LIFETIME_MS);
  const { fn, expiresAt } = claimsOf("cart", FIRST)!;
  expect(fn).toEqual({ namespace: "shop", name: "cart" });
  expect(expiresAt - Date.now()).toBeGreaterThan(0.75 * TOKEN_LIFETIME_MS);
});

test("a restarted fetcher goes on with the signed tokens, and with no other name", () => {
  const { startFetcher, claimsOf, read, state, dir } = pod();
  startFetcher().add(loading("cart"));
  vi.clearAllTimers();
  writeFileSync(join(dir, ".token-admin"), JSON.stringify(read("cart")));
  writeFileSync(join(dir, ".token-text"), "not JSON");
  mkdirSync(join(dir, ".token-folder"));
  state.keys = [SECOND, FIRST];
  startFetcher().resume();
  expect(claimsOf("cart", SECOND)?.fn.name).toBe("cart");
  expect(claimsOf("admin", SECOND)).toBeUndefined();
});

test("the fetcher does not write through a link that the function has made", () => {
  const { startFetcher, dir } = pod();
  for (const name of [".new-token", ".token-cart"]) symlinkSync(join(dir, "elsewhere"), join(dir, name));
  startFetcher().add(loading("cart"));
  expect(readdirSync(dir)).toEqual([".token-cart"]);
});

test("there is no token without keys, or for a name that is a path", () => {
  const [open, keyed] = [pod(false), pod()];
  open.startFetcher().add(loading("cart"));
  keyed.startFetcher().add(loading("a/../../b"));
  expect([...readdirSync(open.dir), ...readdirSync(keyed.dir)]).toEqual([]);
});

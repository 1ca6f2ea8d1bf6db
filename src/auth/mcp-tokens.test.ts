import { createHmac } from "node:crypto";
import { SignJWT, UnsecuredJWT } from "jose";
import { expect, test } from "vitest";
import { deriveKey } from "./derive.ts";
import { scopeOfToken, tenantToken } from "./mcp-tokens.ts";

const SIGNING_KEY = Buffer.from("the router's key");
const keyOf = (tenant: string, epoch = 0) => deriveKey(Buffer.from("master"), "storagesvc", tenant, epoch);
const keysAt = (...epochs: number[]) => ({
  signingKey: () => SIGNING_KEY,
  tenantKeys: (tenant: string) => epochs.map((epoch) => keyOf(tenant, epoch)),
});
const LATER = new Date("2100-01-01");
const exp = LATER.getTime() / 1000;
const signed = (claims: object, key: Buffer = SIGNING_KEY, kid?: string) =>
  new SignJWT({ ...claims }).setProtectedHeader({ alg: "HS256", kid }).sign(key);

test("a tenant's token lasts until its key is retired", async () => {
  const token = await tenantToken("a", keyOf("a"), LATER);
  expect(await scopeOfToken(token, keysAt(1, 0))).toEqual(["a"]);
  await expect(scopeOfToken(token, keysAt(1))).rejects.toThrow("rotated");
});

test("a tenant's claims do not widen its scope", async () => {
  const key = createHmac("sha256", keyOf("a")).update("cladding-mcp-v1").digest();
  const token = await signed({ exp, allowed_namespaces: "*" }, key, "tenant:a");
  expect(await scopeOfToken(token, keysAt(0))).toEqual(["a"]);
});

test.each([
  ["in another tenant's name", () => tenantToken("b", keyOf("a"), LATER), "no key"],
  ["that has expired", () => tenantToken("a", keyOf("a"), new Date(1000)), "expired"],
  ["that never expires", () => signed({ allowed_namespaces: "*" }), '"exp"'],
  ["with a malformed scope", () => signed({ exp, allowed_namespaces: [1] }), "allowed_namespaces"],
  ["with no signature", () => new UnsecuredJWT({ exp, allowed_namespaces: "*" }).encode(), "no key"],
  ["that is no JWT", () => "hello", "no key"],
])("a token %s is refused", async (_, token, cause) => {
  await expect(scopeOfToken(await token(), keysAt(0))).rejects.toMatchObject({
    status: 401,
    message: expect.stringContaining(cause),
  });
});

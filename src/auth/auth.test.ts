import { createHmac } from "node:crypto";
import { rmSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { eventually } from "../../test/support/eventually.ts";
import { sha256 } from "../base/data.ts";
import { keyringOf, masterKeyring, tenantKeyring } from "./keyring.ts";
import { decodeKey, deriveKey, encodeKey } from "./derive.ts";
import { authHeaders, signature } from "./sign.ts";
import { Verification, verifiedBody } from "./verify.ts";

const master = Buffer.from("0123456789abcdef0123456789abcdef");
const timestamp = 1700000000;
const specialize = { method: "POST", target: "/specialize", bodySha256: sha256("{}") };
const download = {
  method: "GET",
  target: "/v1/archive?id=%2Ffission%2Ffission-functions%2Fabc",
  bodySha256: sha256(""),
};

describe("Fission's values", () => {
  test.each([
    ["storagesvc", undefined, "c403fc821df0c0125c6c9aeb96c2bfd4fea54a4dfe4cb159872749d71c8849e5"],
    ["fetcher", undefined, "e447aaa8e6e42d291c4134b04191faeaa05a6878606cc180e4510352d1c31e35"],
    ["builder", undefined, "b1c7d9a1a4fbe57e1e0001405b9ac3aa249e24e751a462e5d07745b021c818d6"],
    ["executor", undefined, "956803966ef422eea63b4dadd043fabc92f0832af831b0faac1f78d4856ddfd1"],
    ["router-internal", undefined, "945634042acdea8851b92f351afb0a2fb3bd33c663be0abf6b0bf8540a8e827b"],
    ["fetcher", "team-a", "7c6be3c940173550e31787c46d289636cd74b946f8e3d7df110b5579e1b5f8c9"],
    ["builder", "team-a", "0b5cd0f75393f777c925b43c8cadab98adaffea18f37140638e639f0db6162d9"],
    ["storagesvc", "team-a", "519e996411e438e104461cf2be8cb4f8631d758694f956ddd1a2f276e9335e36"],
  ] as const)("the key of %s in %s", (service, namespace, key) => {
    expect(encodeKey(deriveKey(master, service, namespace)).toString()).toBe(key);
  });

  test.each([
    ["fetcher", undefined, specialize, "3083fdd3e538cebeeeab7593ef3cca561250345d31200ad2cb856091cc04f87f"],
    ["fetcher", "team-a", specialize, "b833ec1eaf8d039c2224f58e4b78be82d5fc966e8dfd1828845eb35d20c489b8"],
    ["storagesvc", "team-a", download, "19931bd0c14bf9cf0bdd0b129a83018888272341da0dfdc92bdacc677250fed1"],
  ] as const)("the four-field signature for %s in %s", (service, namespace, request, expected) => {
    expect(signature(deriveKey(master, service, namespace), { ...request, timestamp })).toBe(expected);
  });
});

test("the fifth field is the namespace", () => {
  const text = `GET\n${download.target}\n${download.bodySha256}\n1699999980\nteam-a`;
  expect(signature(master, { ...download, timestamp, namespace: "team-a" })).toBe(
    createHmac("sha256", master).update(text).digest("hex"),
  );
});

test("a stored key is hexadecimal, or else its own bytes", () => {
  expect([decodeKey(Buffer.from("00ff")), decodeKey(Buffer.from("00f"))]).toEqual([
    Buffer.from([0, 255]),
    Buffer.from("00f"),
  ]);
});

describe("verification", () => {
  const good = {
    method: "POST",
    url: "/specialize",
    headers: authHeaders({ key: master }, specialize, timestamp),
  };
  const verify = (change: Partial<typeof good>, { body = ["{", "}"], late = 0, namespace = "" } = {}) => {
    const verification = new Verification({ ...good, ...change }, (timestamp + late) * 1000);
    for (const chunk of body) verification.update(Buffer.from(chunk));
    return verification.match([{ key: Buffer.from("another") }, { key: master, namespace }]).key;
  };

  test("accepts a body in pieces under any candidate key, up to a minute off", () => {
    expect([verify({}), verify({}, { late: 60 }), verify({}, { late: -60 })]).toEqual([
      master,
      master,
      master,
    ]);
  });

  test.each([
    ["another method", () => verify({ method: "PUT" })],
    ["another query", () => verify({ url: "/specialize?" })],
    ["another body", () => verify({}, { body: ["{} "] })],
    ["four fields where five are expected", () => verify({}, { namespace: "team-a" })],
    ["an old signature", () => verify({}, { late: 61 })],
    ["a signature from the future", () => verify({}, { late: -61 })],
    ["no signature", () => verify({ headers: {} })],
    ["a short signature", () => verify({ headers: { ...good.headers, "x-fission-auth-signature": "ab" } })],
    [
      "a time that is no integer",
      () => verify({ headers: { ...good.headers, "x-fission-auth-timestamp": "17e8" } }),
    ],
  ])("refuses %s", (_, attempt) => {
    expect(attempt).toThrow(expect.objectContaining({ status: 401 }) as Error);
  });
});

test("unsigned requests pass until the time that is set, and wrong signatures never", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: timestamp * 1000 });
  onTestFinished(() => void vi.useRealTimers());
  const keys = keyringOf(() => [master], { unsignedUntil: Date.now() + 1000 });
  const check = (headers = {}) => {
    const request = Object.assign(Readable.from([]), { method: "POST", url: "/specialize", headers });
    return verifiedBody(request as IncomingMessage, keys("executor"));
  };

  await expect(check()).resolves.toHaveLength(0);
  await expect(check(authHeaders({ key: master }, specialize))).rejects.toThrow("matches no key");
  vi.setSystemTime(Date.now() + 1000);
  await expect(check()).rejects.toThrow("not signed");
});

test("a keyring needs its key to start, follows a rotation, and keeps its keys if the files go", async () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  files.file("secret", "");
  expect(() => masterKeyring(files.dir)).toThrow("missing or empty");
  expect(() => tenantKeyring(files.dir)).toThrow("fetcherKey");

  files.file("secret", "first");
  const keys = masterKeyring(files.dir);
  files.file("oldSecret", "first");
  files.file("secret", "second");
  const rotated = ["second", "first"].map((text) => deriveKey(Buffer.from(text), "executor"));
  await eventually(() => expect(keys("executor")).toEqual(rotated));

  rmSync(files.dir, { recursive: true });
  await new Promise((resolve) => setTimeout(resolve, 1100));
  expect(keys("executor")).toEqual(rotated);
});

import { expect, test } from "vitest";
import { credentialsFor } from "./pull-secrets.ts";
import { parseReference } from "./reference.ts";
import { allowsPlainHttp } from "./registry.ts";

const DIGEST = `sha256:${"a".repeat(64)}`;

test.each([
  ["shop", "docker.io library/shop latest"],
  ["team/shop:v1", "docker.io team/shop v1"],
  ["index.docker.io/shop", "docker.io library/shop latest"],
  ["localhost/shop", "localhost shop latest"],
  [" Registry.Example:5000/a/b/c:V1.0\n", "registry.example:5000 a/b/c V1.0"],
  [`[::1]:5000/shop:v1@${DIGEST}`, `[::1]:5000 shop ${DIGEST}`],
])("the image %j is %s", (image, parts) =>
  expect(Object.values(parseReference(image)).join(" ")).toBe(parts),
);

test.each([
  "https://r.example/shop",
  "r.example/Shop",
  "r.example/../shop",
  "r.example:99999/a",
  "a@sha256:0",
  "a?b",
])("%s is not a valid reference", (image) =>
  expect(() => parseReference(image)).toThrow("Write oci.image as"),
);

test("an image may be pinned twice, but not to two digests", () => {
  expect(parseReference(`shop@${DIGEST}`, DIGEST).version).toBe(DIGEST);
  expect(parseReference("shop:v1", "").version).toBe("v1");
  expect(() => parseReference(`shop@${DIGEST}`, `sha256:${"b".repeat(64)}`)).toThrow("different digests");
});

const loginsFor = (image: string, text: string, key = ".dockerconfigjson") =>
  credentialsFor({ data: { [key]: Buffer.from(text).toString("base64") } }, parseReference(image))?.map(atob);

test.each([
  ["https://index.docker.io/v1/", "team/shop", true],
  ["*.example.test", "eu.example.test/shop", true],
  ["*.example.test", "a.eu.example.test/shop", false],
  ["example.test", "example.test.other/shop", false],
  ["example.test", "example.test:5000/shop", false],
  ["example.test/team", "example.test/team/shop", true],
  ["example.test/team", "example.test/teams/shop", false],
])("are the credentials for %s sent for %s? %s", (scope, image, isSent) => {
  const config = JSON.stringify({ auths: { [scope]: { username: "a", password: "b" } } });
  expect(loginsFor(image, config)).toEqual(isSent ? ["a:b"] : []);
});

test("credentials are read in each common format, the most specific first", () => {
  const auths = { "r.test": { auth: btoa("wide:x\n") }, "r.test/shop": { auth: btoa("close:x") } };
  expect(loginsFor("r.test/shop", `\uFEFF${JSON.stringify({ auths })}\r\n`)).toEqual(["close:x", "wide:x"]);
  expect(loginsFor("r.test/other", JSON.stringify(auths), ".dockercfg")).toEqual(["wide:x"]);
  expect(loginsFor("r.test/shop", "{")).toBeUndefined();
});

test.each([
  ["localhost:5000", true],
  ["[::1]:5000", true],
  ["172.31.0.9", true],
  ["172.32.0.9", false],
  ["10.example.test", false],
  ["listed.test:5000", true],
  ["listed.test:5001", false],
])("may %s use plain HTTP? %s", (host, may) =>
  expect(allowsPlainHttp(new URL(`https://${host}`), ["listed.test:5000"])).toBe(may),
);

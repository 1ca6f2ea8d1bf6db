import { expect, test } from "vitest";
import { proxyFor } from "./proxy.ts";

const HTTPS_PROXY = "proxy.test:3128";

test.each([
  ["https://api.example.test", "", true],
  ["https://api.example.test", "other.test, EXAMPLE.test", false],
  ["https://api.example.test", ".example.test", false],
  ["https://api.example.test", "*.example.test", false],
  ["https://example.test", ".example.test", true],
  ["https://badexample.test", "example.test", true],
  ["https://api.example.test", "example.test:443", false],
  ["https://api.example.test:6443", "example.test:443", true],
  ["https://api.example.test", "a.test,*", false],
  ["https://10.1.2.3:6443", "10.0.0.0/8", false],
  ["https://10.1.2.3:6443", "10.2.0.0/16,2.3", true],
  ["https://10.1.2.3:6443", "10.1.2.3:6443", false],
  ["https://[fd00::1]", "fd00:0::1", false],
  ["https://[fd00::1]", "[fd00::1]:443", false],
  ["https://[fd00::1]", "fd00::/8", false],
  ["https://127.0.0.1:6443", "", false],
  ["https://localhost:6443", "", false],
  ["http://api.example.test", "", false],
])("%s with NO_PROXY=%s is reached through HTTPS_PROXY: %s", (server, NO_PROXY, isProxied) => {
  expect(proxyFor({ server }, { HTTPS_PROXY, NO_PROXY })?.href).toBe(
    isProxied ? `http://${HTTPS_PROXY}/` : undefined,
  );
});

test("proxy-url comes first, lower-case variables count, and HTTP_PROXY is not for https", () => {
  const server = "https://api.example.test";
  expect(proxyFor({ server, proxyUrl: "socks5://own.test" }, { HTTPS_PROXY, NO_PROXY: "*" })?.host).toBe(
    "own.test",
  );
  expect(proxyFor({ server }, { https_proxy: HTTPS_PROXY })?.host).toBe(HTTPS_PROXY);
  expect(proxyFor({ server }, { HTTPS_PROXY, no_proxy: "example.test" })).toBeUndefined();
  expect(proxyFor({ server }, { HTTP_PROXY: HTTPS_PROXY })).toBeUndefined();
});

test("a proxy of another kind is refused without its password", () => {
  expect(() => proxyFor({ server: "https://a.test" }, { HTTPS_PROXY: "ftp://me:sesame@proxy.test" })).toThrow(
    /^HTTPS_PROXY must be a URL that starts with http:\/\/, https:\/\/ or socks5:\/\/\.$/,
  );
});

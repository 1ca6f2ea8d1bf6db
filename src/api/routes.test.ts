import { expect, test } from "vitest";
import { triggerWith, type Spec } from "../../test/support/routes.ts";
import { exposedHostsOf, isCatchAll, normalizeHost } from "./routes.ts";

const specOf = (spec: Spec) => triggerWith("a", spec).spec;

test.each([
  ["B.Example", "b.example"],
  ["b.example:8080", "b.example"],
  ["b.example.:", "b.example"],
  ["*.B.example.", "*.b.example"],
  ["10.0.0.1:80", "10.0.0.1"],
  ["[2001:DB8::1]", "[2001:db8::1]"],
  ["[2001:db8::1]:8080", "[2001:db8::1]"],
  ["", ""],
])("the host %s is %s", (host, name) => expect(normalizeHost(host)).toBe(name));

test.each<[Spec, boolean]>([
  [{ relativeurl: "/{any:.*}" }, true],
  [{ relativeurl: "/{org}/r1" }, true],
  [{ relativeurl: "/bank{rest:.*}" }, true],
  [{ prefix: "/" }, true],
  [{ relativeurl: "/{any:.*}", host: "a.example" }, false],
  [{ relativeurl: "/{any:.*}", prefix: "/a" }, false],
  [{ relativeurl: "/bank/{rest:.*}" }, false],
  [{ relativeurl: "/" }, false],
])("%j is a catch-all: %s", (spec, is) => expect(isCatchAll(specOf(spec))).toBe(is));

test.each<[Spec, string[]]>([
  [{ host: "a.example" }, []],
  [{ createingress: true }, ["*"]],
  [{ createingress: true, host: "a.example", ingressconfig: { host: "b.example" } }, ["a.example"]],
  [{ createingress: true, ingressconfig: { host: "b.example", path: "/" } }, ["b.example"]],
  [{ routeConfig: { provider: "ingress", hostnames: ["A.example.", "a.example", "*"] } }, ["a.example", "*"]],
  [{ routeConfig: { provider: "gateway", hostnames: ["a.example", "*"] } }, ["a.example"]],
  [{ routeConfig: { provider: "gateway" }, host: "a.example" }, ["*"]],
])("%j exposes %j", (spec, hosts) => expect(exposedHostsOf(specOf(spec))).toEqual(hosts));

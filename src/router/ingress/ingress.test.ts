import type { Ingress } from "kubernetes-types/networking/v1.js";
import { describe, expect, test } from "vitest";
import { refTo, routeTable, triggerWith, type Spec } from "../../../test/support/routes.ts";
import { desiredIngressOrRoute, exposedName, exposureOf } from "./desired.ts";
import { exposureViolation, type ExposurePolicy } from "./policy.ts";

type Config = Partial<NonNullable<Spec["routeConfig"]>>;

const ingress = (config: Config): Spec => ({ routeConfig: { provider: "ingress", ...config } });
const exposure = (spec: Spec) => exposureOf(triggerWith("a/mine", { prefix: "/a", ...spec }));

describe("what a trigger asks for", () => {
  const older = { host: "old.example", path: "/old", tls: "old", annotations: { old: "1" } };

  test.each<[string, Spec, object | undefined]>([
    ["nothing", { ingressconfig: older }, undefined],
    [
      "its own host and path",
      { createingress: true, host: "a.example" },
      { hosts: ["a.example"], path: "/a" },
    ],
    [
      "a template's fixed start",
      { createingress: true, prefix: "", relativeurl: "/a/{id}" },
      { path: "/a/" },
    ],
    [
      "ingressconfig",
      { createingress: true, ingressconfig: older },
      { hosts: ["old.example"], path: "/old", tls: "old" },
    ],
    [
      "half an ingressconfig",
      { createingress: true, ingressconfig: { path: "/old" } },
      { hosts: [""], path: "/a" },
    ],
    ["any host", ingress({ hostnames: ["*"] }), { hosts: [""] }],
    [
      "routeConfig over ingressconfig",
      { ingressconfig: older, ...ingress({ hostnames: ["B.example", "*.example"], path: "/b" }) },
      { hosts: ["b.example", "*.example"], path: "/b", tls: undefined },
    ],
    [
      "a gateway",
      { createingress: true, ...ingress({ provider: "gateway" }) },
      { provider: "gateway", path: "/" },
    ],
  ])("%s", (_, spec, expected) => {
    expect([exposure(spec)]).toMatchObject([expected]);
  });

  test.each<[Spec, string[]]>([
    [{ prefix: "/a" }, ["Prefix /a"]],
    [{ prefix: "/" }, ["Prefix /"]],
    [{ prefix: "", relativeurl: "/" }, ["ImplementationSpecific /"]],
    [{ prefix: "", relativeurl: "/orders/{id}/items" }, ["Prefix /orders/"]],
    [{ prefix: "/a/b", ...ingress({ path: "/a" }) }, ["Prefix /a"]],
    [{ prefix: "/v1.0" }, ["ImplementationSpecific /v1.0", "ImplementationSpecific /v1.0/*"]],
    [{ prefix: "", relativeurl: "/p-{id}" }, ["ImplementationSpecific /p-", "ImplementationSpecific /p-*"]],
    [ingress({ path: "/a(/|$)(.*)" }), ["ImplementationSpecific /a(/|$)(.*)"]],
  ])("the Ingress for %j matches all that the route does", (spec, expected) => {
    const asked = exposure({ createingress: true, ...spec })!;
    const { spec: made } = desiredIngressOrRoute(triggerWith("a/mine", {}), asked, "home") as Ingress;
    const paths = made!.rules![0]!.http!.paths.map(({ pathType, path }) => `${pathType} ${path}`);
    expect(paths).toEqual(expected);
  });

  test("a tenant's annotations cannot change which trigger the object belongs to", () => {
    const asked = exposure(ingress({ annotations: { "cladding.dev/trigger": "b/theirs" } }))!;
    expect(
      desiredIngressOrRoute(triggerWith("a/mine", {}), asked, "home").metadata!.annotations,
    ).toMatchObject({
      "cladding.dev/trigger": "a/mine",
    });
  });

  test("names differ between triggers, and are never too long", () => {
    const long = "x".repeat(252);
    const names = ["a-b/c", "a/b-c", "a/b.c", `a/${long}1`, `a/${long}2`].map((each) =>
      exposedName(refTo(each)),
    );
    expect(new Set(names).size).toBe(5);
    expect(Math.max(...names.map(({ length }) => length))).toBe(253);
  });
});

describe("tenant a", () => {
  const NGINX = "nginx.ingress.kubernetes.io/";
  const LIMIT = { [`${NGINX}limit-rps`]: "1" };
  const REWRITE = { [`${NGINX}rewrite-target`]: "/$1" };
  const [HOST, TLS, ANNOTATION] = ["HostNotAllowed", "TLSSecretNotAllowed", "AnnotationNotAllowed"];

  const granting = (host: string) => ({ requireOwnership: true, grantedHosts: [host] });

  function reasonAgainst(config: Config, policy: Partial<ExposurePolicy> = {}) {
    const table = routeTable({
      "b/earlier": { prefix: "/a", host: "first.example" },
      "a/mine": { prefix: "/a" },
      "b/later": { prefix: "/a", host: "shared.example" },
    });
    table.claims.set("a", [
      { host: "a.example", path: "" },
      { host: "api.example", path: "/a" },
      { host: "", path: "/given" },
    ]);
    table.claims.set("b", [
      { host: "*.b.example", path: "" },
      { host: "", path: "/b" },
    ]);
    const defaults = { allowedAnnotations: [], tlsSecrets: {}, requireOwnership: false };
    return exposureViolation(exposure(ingress(config))!, table.get(refTo("a/mine"))!, table, {
      ...defaults,
      ...policy,
    })?.reason;
  }

  test.each<[string, Config, Partial<ExposurePolicy>?]>([
    ["use a host that nobody owns, whoever comes later", { hostnames: ["shared.example"], path: "/" }],
    ["choose a class", { path: "/", annotations: { "kubernetes.io/ingress.class": "nginx" } }],
    ["tune its own path", { hostnames: ["shared.example"], annotations: LIMIT }],
    ["tune any path of its own host", { hostnames: ["a.example"], path: "/", annotations: LIMIT }],
    [
      "use what the operator lists",
      { path: "/(.*)", annotations: REWRITE },
      { allowedAnnotations: [`${NGINX}*`] },
    ],
    ["use its own certificate on its own host", { hostnames: ["a.example"], tls: "a.cert" }],
    ["use a certificate that it was given", { tls: "wild" }, { tlsSecrets: { wild: ["a"] } }],
    ["use a certificate that all were given", { tls: "wild" }, { tlsSecrets: { wild: ["*"] } }],
    ["expose a host that it was granted", { hostnames: ["X.example.:443"] }, granting("x.Example")],
    [
      "expose a host below a domain that it was granted",
      { hostnames: ["x.y.example"] },
      granting("*.example"),
    ],
    ["expose with no host, once granted", {}, granting("*")],
    ["expose what it owns", { hostnames: ["a.example", "api.example"] }, { requireOwnership: true }],
  ])("may %s", (_, config, policy) => expect(reasonAgainst(config, policy)).toBeUndefined());

  test.each<[string, Config, string, Partial<ExposurePolicy>?]>([
    ["take another's host", { hostnames: ["a.example", "WWW.b.example"] }, HOST],
    ["take another's wildcard", { hostnames: ["*.b.example"] }, HOST],
    ["take another's path", { path: "/b/pay" }, HOST],
    ["take a place where another was first", { hostnames: ["first.example"] }, HOST],
    [
      "use a host that it must own first",
      { hostnames: ["grafana.example"], path: "/given" },
      HOST,
      { requireOwnership: true },
    ],
    ["use any host because it may use none", { hostnames: ["x.example"] }, HOST, granting("*")],
    ["use no host because it may use one", {}, HOST, granting("x.example")],
    ["take another's host with a grant", { hostnames: ["www.b.example."] }, HOST, granting("www.b.example")],
    ["take another's path with a grant", { path: "/b/pay" }, HOST, granting("*")],
    ["come before another with a grant", { hostnames: ["first.example"] }, HOST, granting("first.example")],
    ["borrow a certificate", { hostnames: ["a.example"], tls: "b.cert" }, TLS],
    ["borrow that of a tenant with a longer name", { hostnames: ["a.example"], tls: "a-b.cert" }, TLS],
    ["name one of Cladding's Secrets", { hostnames: ["a.example"], tls: "fission-internal-auth" }, TLS],
    ["name a Secret like a property", { tls: "constructor" }, TLS],
    ["use one that another was given", { tls: "wild" }, TLS, { tlsSecrets: { wild: ["b"] } }],
    ["set the certificate of a shared host", { hostnames: ["api.example"], tls: "a.cert" }, TLS],
    ["add a snippet", { annotations: { [`${NGINX}server-snippet`]: "x" } }, ANNOTATION],
    ["add a backend", { annotations: { [`${NGINX}default-backend`]: "executor" } }, ANNOTATION],
    ["tune its path on all hosts, when another was first on one", { annotations: LIMIT }, ANNOTATION],
    ["rewrite paths", { annotations: REWRITE }, ANNOTATION, { allowedAnnotations: [`${NGINX}rewrite`] }],
    ["hide configuration in a value", { annotations: { [`${NGINX}limit-rps`]: "1; x" } }, ANNOTATION],
    ["hide configuration in a path", { path: '/a" { x' }, "InvalidIngressConfig"],
    [
      "tune all of a shared host",
      { hostnames: ["shared.example"], path: "/", annotations: LIMIT },
      ANNOTATION,
    ],
  ])("may not %s", (_, config, reason, policy) => expect(reasonAgainst(config, policy)).toBe(reason));

  function reasonAgainstTuning(routes: Record<string, Spec>, config: Config, owned: string[] = []) {
    const table = routeTable(routes);
    table.claims.set(
      "a",
      owned.map((path) => ({ host: "", path })),
    );
    const asked = exposure({ ...routes["a/mine"], ...ingress({ ...config, annotations: LIMIT }) })!;
    const policy = { allowedAnnotations: [], tlsSecrets: {}, requireOwnership: false };
    return exposureViolation(asked, table.get(refTo("a/mine"))!, table, policy)?.reason;
  }

  test.each<[string, Spec, Config]>([
    ["another method", { prefix: "/shop/pay", methods: ["TRACE"] }, {}],
    ["a shorter path", { prefix: "/s" }, { path: "/shop/pay" }],
    ["a prefix above it", { prefix: "/sho" }, { hostnames: ["*.example"] }],
    ["a template that starts with a variable", { prefix: "", relativeurl: "/{x:never}" }, {}],
  ])("may not tune another tenant's older route through %s", (_, mine, config) => {
    const theirs = { prefix: "/shop", host: "shop.example" };
    expect(reasonAgainstTuning({ "b/shop": theirs, "a/mine": mine }, config)).toBe(ANNOTATION);
    expect(reasonAgainstTuning({ "a/mine": mine, "b/shop": theirs }, config)).toBeUndefined();
  });

  test("may tune a path that it owns, even if another tenant's route is older", () => {
    const routes = { "b/all": { relativeurl: "/{any:.*}" }, "a/mine": { prefix: "/a" } };
    expect(reasonAgainstTuning(routes, {}, ["/a"])).toBeUndefined();
  });
});

/**
 * Tests Ingresses and HTTPRoutes. To test against the Gateway API's own CRD, set GATEWAY_HTTPROUTE_CRD to its
 * file.
 */

import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { FissionTenants, Functions, HttpTriggers } from "../../src/api/kinds.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { HttpRoutes, Ingresses } from "../../src/router/ingress/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { auditLog, writesIn } from "../support/observe.ts";
import type { Spec } from "../support/routes.ts";

const { kube } = cluster;
const [A, B] = ["exposed-a", "exposed-b"];
const BACKEND = { service: { name: "router", port: { number: 80 } } };
const CRD = "httproutes.gateway.networking.k8s.io";
const SMALL_CRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: ${CRD}, annotations: { api-approved.kubernetes.io: "unapproved, for tests" } }
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names: { kind: HTTPRoute, plural: httproutes }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
`;

/** The rejection message differs each time, as that of an ingress controller's webhook does. */
const FICKLE_POLICY = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: fickle }
spec:
  matchConstraints:
    resourceRules: [{ apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [ingresses] }]
  validations:
    - expression: "!object.metadata.name.endsWith('fickle')"
      messageExpression: "'attempt ' + string(dyn(object.metadata).uid)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: fickle }
spec: { policyName: fickle, validationActions: [Deny] }
`;

const ours = (name: string) => ({ namespace: "cladding", name });
const ingress = (name: string) => kube.get(Ingresses, ours(name));
const isGone = (name: string) => eventually(async () => expect(await ingress(name)).toBeUndefined());
const exposed = (namespace: string, name: string, reason = "Exposed") =>
  cluster.waitForReason(HttpTriggers, { namespace, name }, reason, "Exposed");
const edit = (namespace: string, name: string, spec: object) =>
  kube.patch(HttpTriggers, { namespace, name }, { spec });

const addRoute = (namespace: string, name: string, spec: Spec) =>
  cluster.route(
    { namespace, name },
    { functionref: { type: "name", name: "f" }, prefix: `/${namespace}/${name}`, ...spec },
  );

async function expose(namespace: string, name: string, spec: Spec, reason?: string) {
  await addRoute(namespace, name, spec);
  return exposed(namespace, name, reason);
}

beforeAll(async () => {
  await Promise.all([
    cluster.tenant(A, {}, { allow: { exposedHosts: ["*", "*.exposed.example", "not a host"] } }),
    cluster.tenant(B, {}, { routes: [{ host: "b.exposed.example" }], allow: { exposedHosts: ["*"] } }),
  ]);
  for (const namespace of [A, B])
    await kube.create(Functions, {
      metadata: { namespace, name: "f" },
      spec: { environment: { name: "none" }, package: { packageref: { name: "none" } } },
    });
});

afterAll(async () => {
  await Promise.all([A, B].map((tenant) => cluster.dropTenant(tenant)));
  await cluster.kubectl(`delete crd ${CRD} --ignore-not-found`);
  await cluster.restart(["router"], { GATEWAY_API_ENABLED: "false" });
});

test("two tenants' triggers of one name each get an Ingress, which follows edits and is repaired", async () => {
  const annotations = { "kubernetes.io/ingress.class": "nginx" };
  await expose(A, "web", { createingress: true });
  await expose(B, "web", {
    routeConfig: { provider: "ingress", hostnames: ["b.exposed.example"], tls: `${B}.cert`, annotations },
  });
  expect((await ingress(`${A}.web`))!.spec).toEqual({
    rules: [{ http: { paths: [{ path: `/${A}/web`, pathType: "Prefix", backend: BACKEND }] } }],
  });
  expect(await ingress(`${B}.web`)).toMatchObject({
    metadata: { annotations, labels: { triggerName: "web", triggerNamespace: B, functionName: "f" } },
    spec: { tls: [{ hosts: ["b.exposed.example"], secretName: `${B}.cert` }] },
  });

  await edit(B, "web", { routeConfig: { tls: null, annotations: null } });
  await exposed(B, "web");
  expect(JSON.stringify(await ingress(`${B}.web`))).not.toMatch(/secretName|ingress\.class/);

  await kube.delete(Ingresses, ours(`${A}.web`));
  await kube.patch(Ingresses, ours(`${B}.web`), { spec: { rules: [{ host: "else.example" }] } });
  await eventually(async () => {
    expect(await ingress(`${A}.web`)).toBeDefined();
    expect((await ingress(`${B}.web`))!.spec!.rules![0]!.host).toBe("b.exposed.example");
  });
});

test.each<[string, Spec, string]>([
  [
    "HostNotAllowed",
    { routeConfig: { provider: "ingress", hostnames: ["b.exposed.example"] } },
    "belongs to another tenant",
  ],
  ["TLSSecretNotAllowed", { createingress: true, ingressconfig: { tls: `${B}.cert` } }, "tlsSecrets"],
  ["Refused", { routeConfig: { provider: "ingress", hostnames: ["not a host"] } }, "RFC 1123"],
  ["RouteNotAdmitted", { createingress: true, prefix: `/${A}/web` }, "RouteAdmitted"],
])("the reason %s explains why there is no Ingress", async (reason, spec, message) => {
  const name = reason.toLowerCase();
  expect(await expose(A, name, spec, reason)).toContain(message);
  expect(await ingress(`${A}.${name}`)).toBeUndefined();
  await kube.delete(HttpTriggers, { namespace: A, name });
});

test("a tenant exposes only a host that it has been granted, and a grant changes without a restart", async () => {
  const routeConfig = { provider: "ingress" as const, hostnames: ["Grafana.example."] };
  expect(await expose(B, "granted", { routeConfig }, "HostNotAllowed")).toContain("--allow-exposed-hosts");
  expect(await ingress(`${B}.granted`)).toBeUndefined();
  await cluster.changeTenant(B, { allow: { exposedHosts: ["*", "grafana.example"] } });
  await exposed(B, "granted");
  expect((await ingress(`${B}.granted`))!.spec!.rules![0]!.host).toBe("grafana.example");
  await cluster.changeTenant(B, { allow: { exposedHosts: ["*"] } });
  await isGone(`${B}.granted`);
  await kube.delete(HttpTriggers, { namespace: B, name: "granted" });
});

test("a rejection whose message differs each time is recorded once", async () => {
  const policy = files.file("fickle.yaml", FICKLE_POLICY);
  await cluster.kubectl("apply -f", policy);
  onTestFinished(async () => void (await cluster.kubectl("delete -f", policy)));
  await eventually(() =>
    expect(
      cluster.kubectl("create ingress fickle -n cladding --rule /=a:80 --dry-run=server"),
    ).rejects.toThrow("attempt"),
  );

  const first = await expose(A, "fickle", { createingress: true }, "Refused");
  expect(first).toMatch(/attempt [0-9a-f-]{36}/);
  await expose(A, "meanwhile", { createingress: true });
  expect(await exposed(A, "fickle", "Refused")).toBe(first);
  for (const name of ["fickle", "meanwhile"]) await kube.delete(HttpTriggers, { namespace: A, name });
  await isGone(`${A}.meanwhile`);
});

test("an Ingress is deleted when its trigger is deleted, stops asking for it, has an edit rejected or loses its host", async () => {
  await expose(A, "deleted", { createingress: true });
  await expose(A, "unwanted", { createingress: true });
  await expose(A, "ousted", { routeConfig: { provider: "ingress", hostnames: ["new.exposed.example"] } });
  await expose(A, "spoilt", { createingress: true });
  await edit(A, "spoilt", { routeConfig: { provider: "ingress", hostnames: ["not a host"] } });
  await isGone(`${A}.spoilt`);
  for (const name of ["deleted", "spoilt"]) await kube.delete(HttpTriggers, { namespace: A, name });
  await edit(A, "unwanted", { createingress: false });
  await cluster.changeTenant(B, { routes: [{ host: "*.exposed.example" }] });
  for (const name of ["deleted", "unwanted", "ousted"]) await isGone(`${A}.${name}`);
  await eventually(async () =>
    expect(
      findCondition(await kube.get(HttpTriggers, { namespace: A, name: "unwanted" }), "Exposed"),
    ).toBeUndefined(),
  );
});

test("Fission's Ingress is adopted under its name, and one that violates the policy is left unchanged", async () => {
  const http = { paths: [{ path: "/old", pathType: "ImplementationSpecific", backend: BACKEND }] };
  const fissions = (name: string, annotations: Record<string, string>) =>
    kube.create(Ingresses, {
      metadata: { ...ours(name), labels: { triggerName: name, triggerNamespace: A }, annotations },
      spec: { rules: [{ http }], tls: [{ secretName: "old" }] },
    });
  // An Ingress without a trigger would be deleted. In a takeover, both exist before Cladding's router starts.
  await cluster.kubectl("scale -n cladding deployment router --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=router")).toEqual([]));
  const snippet = { "nginx.ingress.kubernetes.io/configuration-snippet": "expires 1h;" };
  const [heir, frozen] = [await fissions("heir", { old: "yes" }), await fissions("frozen", snippet)];
  await fissions("orphan", {});
  await addRoute(A, "heir", { createingress: true });
  await addRoute(A, "frozen", { createingress: true, ingressconfig: { annotations: snippet } });
  await addRoute(B, "heir", { createingress: true });
  await cluster.kubectl("scale -n cladding deployment router --replicas 1");

  expect(await exposed(A, "heir")).toContain("cladding/heir ");
  expect(await exposed(B, "heir")).toContain(`cladding/${B}.heir `);
  const { metadata, spec } = (await ingress("heir"))!;
  expect(metadata.uid).toBe(heir.metadata.uid);
  expect(metadata.annotations).not.toHaveProperty("old");
  expect(spec).toEqual({
    rules: [{ http: { paths: [{ ...http.paths[0], path: `/${A}/heir`, pathType: "Prefix" }] } }],
  });
  expect(await ingress(`${A}.heir`)).toBeUndefined();
  await exposed(A, "frozen", "AnnotationNotAllowed");
  expect((await ingress("frozen"))?.metadata.resourceVersion).toBe(frozen.metadata.resourceVersion);

  for (const name of ["heir", "frozen"]) await kube.delete(HttpTriggers, { namespace: A, name });
  for (const name of ["heir", "frozen", "orphan"]) await isGone(name);
  expect(await ingress(`${B}.heir`)).toBeDefined();
});

test("a new leader deletes orphans only in tenants that it knows, and rewrites nothing", async () => {
  await expose(
    A,
    "gate",
    { routeConfig: { provider: "gateway", gateway: { parentRefs: [{ name: "edge", namespace: "" }] } } },
    "GatewayAPIDisabled",
  );
  const { metadata, spec } = (await ingress(`${A}.web`))!;
  const copy = (name: string, trigger: string) =>
    kube.create(Ingresses, {
      metadata: { ...ours(name), labels: metadata.labels, annotations: { "cladding.dev/trigger": trigger } },
      spec,
    });
  await copy("unrestored.web", "unrestored/web");
  onTestFinished(async () => void (await kube.delete(Ingresses, ours("unrestored.web"))));

  const since = new Date();
  await cluster.restart(["router"], { GATEWAY_API_ENABLED: "true" });
  await exposed(A, "gate", "GatewayAPIMissing");
  await copy(`${A}.orphan`, `${A}/orphan`);
  await isGone(`${A}.orphan`);
  await eventually(() =>
    expect(writesIn(auditLog(summary.dir, since)).filter((write) => write.includes("/ingresses/"))).toEqual([
      expect.stringMatching(/^delete .*orphan/),
    ]),
  );
});

test("an HTTPRoute is created when its CRD exists, reports its Gateway's rejection, and can be replaced by an Ingress", async () => {
  await cluster.kubectl(
    "apply --server-side -f",
    process.env.GATEWAY_HTTPROUTE_CRD ?? files.file("crd.yaml", SMALL_CRD),
  );
  await exposed(A, "gate");
  const ref = ours(`${A}.gate`);
  const route = (await kube.get(HttpRoutes, ref))!;
  expect(route.spec).toMatchObject({
    parentRefs: [{ name: "edge" }],
    rules: [
      {
        matches: [{ path: { type: "PathPrefix", value: "/" } }],
        backendRefs: [{ name: "router", port: 80 }],
      },
    ],
  });

  const refusal = {
    type: "Accepted",
    status: "False",
    reason: "NotAllowedByListeners",
    message: "",
    observedGeneration: route.metadata.generation,
    lastTransitionTime: route.metadata.creationTimestamp,
  };
  const parents = [
    { parentRef: { name: "edge" }, controllerName: "example.com/gateway", conditions: [refusal] },
  ];
  await kube.patch(HttpRoutes, ref, { status: { parents } }, { subresource: "status" });
  expect(await exposed(A, "gate", "NotAccepted")).toContain("NotAllowedByListeners");

  await edit(A, "gate", { routeConfig: { provider: "ingress" } });
  expect(await exposed(A, "gate")).toContain("Ingress");
  expect(await kube.get(HttpRoutes, ref)).toBeUndefined();
});

test("a tenant's Ingresses are deleted when the tenant is removed", async () => {
  await kube.delete(FissionTenants, clusterRef(B));
  await isGone(`${B}.web`);
  expect(await ingress(`${A}.web`)).toBeDefined();
});

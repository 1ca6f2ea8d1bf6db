/** Tests which addresses a trigger may connect to, with the permissions of `triggers`. No connection is made. */

import type { ServiceSpec } from "kubernetes-types/core/v1.js";
import { afterAll, beforeAll, expect, test } from "vitest";
import { messageOf } from "../../src/base/errors.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { EndpointSlices, Namespaces, Pods, Services } from "../../src/kube/kinds.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { TenantSet } from "../../src/tenancy/tenant-set.ts";
import { Destinations } from "../../src/triggers/mq/destinations.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const { kube } = cluster;
const [OWN, OTHER, NO_TENANT] = ["dial-own", "dial-other", "dial-platform"];
const [OWN_POD, OTHER_POD, OUR_POD, PLATFORM_POD, NODE, OUTSIDE] = [1, 2, 3, 4, 5, 6].map(
  (n) => `198.51.100.${n}`,
) as [string, string, string, string, string, string];
const BLOCKED = ["192.0.2.0/24", "2001:db8:b::/48"];
const life = linkedAbortController();
let destinations: Destinations;

/** Creates a pod with this IP address. The pod is never scheduled. */
async function podAt(namespace: string, name: string, ip: string, phase = "Pending") {
  const containers = [{ name: "main", image: "none" }];
  await kube.create(Pods, { metadata: { namespace, name }, spec: { schedulerName: "none", containers } });
  const status = { phase, podIP: ip, podIPs: [{ ip }], hostIP: NODE, hostIPs: [{ ip: NODE }] };
  await kube.patch(Pods, { namespace, name }, { status }, { subresource: "status" });
}

async function service(namespace: string, name: string, endpoints: string[], more: ServiceSpec = {}) {
  const ports = [{ name: "broker", port: 9092 }];
  const { spec } = await kube.create(Services, { metadata: { namespace, name }, spec: { ports, ...more } });
  await kube.create(EndpointSlices, {
    metadata: { namespace, name, labels: { "kubernetes.io/service-name": name } },
    addressType: "IPv4",
    ports: [{ name: "broker", port: 19092 }],
    endpoints: endpoints.map((address) => ({ addresses: [address] })),
  });
  return { ip: spec!.clusterIP!, nodePort: spec!.ports![0]!.nodePort! };
}

/** Returns where the tenant's trigger would connect to for this address, or why it may not. */
function decisionFor(address: string, port = 9092, servers = [`broker:${port}`]) {
  const caller = { tenant: OWN, subscription: { type: "kafka", servers }, signal: life.signal } as const;
  return destinations.permit(caller, { host: "broker", port, addresses: [address] }).then(
    (permitted) => permitted.map((each) => `${each.address}:${each.port}`).join(),
    (error: unknown) => messageOf(error),
  );
}
const gives = (expected: string, ...dial: Parameters<typeof decisionFor>) =>
  eventually(async () =>
    expect(await decisionFor(...dial)).toMatch(new RegExp(`^(broker:\\d+ )?${expected}`)),
  );

beforeAll(async () => {
  await Promise.all([cluster.tenant(OWN), cluster.tenant(OTHER)]);
  await kube.create(Namespaces, { metadata: { name: NO_TENANT } });
  await eventually(() => podAt(NO_TENANT, "broker", PLATFORM_POD));
  await podAt(OWN, "broker", OWN_POD);
  await podAt(OTHER, "broker", OTHER_POD);
  await podAt(OTHER, "ended", OWN_POD, "Succeeded");
  await podAt("cladding", "dial-target", OUR_POD);

  const config = JSON.parse(await cluster.kubectl("config view --raw --flatten --minify -o json")) as {
    users: { user: object }[];
  };
  config.users[0]!.user = {
    token: (await cluster.kubectl("create token -n cladding fission-triggers")).trim(),
  };
  const own = KubeClient.connect(await loadKubeconfig([files.file("triggers.json", JSON.stringify(config))]));
  life.signal.addEventListener("abort", () => own.close());
  const context = { kube: own, log: silentLogger, signal: life.signal, controlPlane: "cladding" };
  const tenants = new TenantSet({ ...context, source: { mode: "dynamic" }, defaults: {}, authEnabled: true });
  await tenants.start();
  destinations = new Destinations({ ...context, tenants }, BLOCKED);
});

afterAll(async () => {
  life.abort();
  await kube.delete(Pods, { namespace: "cladding", name: "dial-target" });
});

test.each([
  [OTHER_POD, "belongs to another tenant"],
  [`::ffff:${OTHER_POD}`, "belongs to another tenant"],
  [OUR_POD, "is in Cladding's own namespace"],
  ["192.0.2.9", "is in a blocked range"],
  ["0:0:0:0:0:FFFF:c000:209", "is in a blocked range"],
  ["2001:db8:b::1%eth0", "is in a blocked range"],
  ...["127.8.8.8", "0.0.0.0", "::", "::1", "::ffff:0.0.0.0"].map((each) => [each, "is a loopback address"]),
  ...[OWN_POD, PLATFORM_POD, NODE, OUTSIDE].map((each) => [each, `${each}:9092`]),
])("%s: %s, from the first time that it is asked", async (address, expected) => {
  expect(await decisionFor(address)).toContain(expected);
});

test("Cladding's Services and another tenant's Services are rejected at each of their addresses", async () => {
  const controlPlaneService = await kube.get(Services, { namespace: "cladding", name: "storagesvc" });
  await gives("is in Cladding's own namespace", controlPlaneService!.spec!.clusterIP!, 80);
  const { ip, nodePort } = await service(OTHER, "theirs", [OTHER_POD], {
    type: "NodePort",
    externalIPs: ["203.0.113.1"],
  });
  await gives("belongs to another tenant", ip);
  await gives("belongs to another tenant", NODE, nodePort);
  await gives("belongs to another tenant", "203.0.113.1");
  await gives("203.0.113.1:443", "203.0.113.1", 443);
  await gives(`${OUTSIDE}:${nodePort}`, OUTSIDE, nodePort);
});

test("the tenant's own Service resolves to the endpoints that the tenant could also name directly", async () => {
  const proper = await service(OWN, "proper", [OWN_POD, OTHER_POD, OUTSIDE]);
  await gives(`${OWN_POD}:19092,${OUTSIDE}:19092$`, proper.ip);
  await gives("is a Service whose endpoint is in Cladding's", (await service(OWN, "to-us", [OUR_POD])).ip);
  await gives("is a Service whose endpoint is in a blocked", (await service(OWN, "out", ["192.0.2.9"])).ip);
  await gives("is a Service whose endpoint is another Service", (await service(OWN, "on", [proper.ip])).ip);
  await gives("has no ready endpoint", (await service(OWN, "empty", [])).ip);
});

test("a tenant that is added later is also unreachable for the others", async () => {
  await cluster.tenant("dial-late");
  await podAt("dial-late", "broker", "198.51.100.7");
  await gives("belongs to another tenant", "198.51.100.7");
});

test("a grant allows its range or its broker, and the metadata service grant allows no broker", async () => {
  const allow = { metadataService: true, brokers: [`${OTHER_POD}/32`, "Granted:9092"] };
  await cluster.changeTenant(OWN, { allow });
  await gives(`${OTHER_POD}:9092`, OTHER_POD);
  expect(await decisionFor("192.0.2.9")).toContain(
    `"clad tenant enable -n ${OWN} --allow-brokers ${OTHER_POD}/32,Granted:9092,broker:9092"`,
  );
  expect(await decisionFor(OUR_POD, 9092, ["granted"])).toBe(`${OUR_POD}:9092`);
  expect(await decisionFor(OUR_POD, 9092, ["granted", "another"])).toContain("Cladding's own namespace");
});

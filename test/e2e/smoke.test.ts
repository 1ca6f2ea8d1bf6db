/** Tests the main paths of a real install. It runs for every change, so it must stay short. */

import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { portOf } from "../../src/api/function-pods.ts";
import { FORWARDER_POD } from "../../src/api/forwarder.ts";
import { Port } from "../../src/api/names.ts";
import { NetworkPolicies } from "../../src/kube/kinds.ts";
import { isAuthorized } from "../support/access.ts";
import { eventually } from "../support/eventually.ts";
import { asMember, largeFunction } from "../support/member.ts";
import { SHIPPED_NODE_MAJOR } from "../support/tools.ts";
import {
  callOnceRouted,
  cluster,
  waitForControlPlane,
  enforcesPolicy,
  files,
  installChart,
  pinnedTo,
  runScript,
  RUNTIMES,
} from "./fixtures.ts";
import { NODE_1, NODE_2 } from "./node/config.ts";
import { runOn } from "./node/processes.ts";

/**
 * A function that reports whether its pod can connect to `?host=` and `?port=`, or else its Node.js version.
 */
const PROBE = `module.exports = ({ request: { query } }) => new Promise((resolve) => {
  const answer = (body) => resolve({ status: 200, body });
  if (!query.host) return answer(process.version);
  const socket = require("net").connect({ host: query.host, port: Number(query.port), signal: AbortSignal.timeout(2000) });
  socket.on("error", () => answer("blocked")).on("connect", () => answer("connected") || socket.destroy());
});`;

/** Each function has an Environment with the same name, which pins its pods to one node. That of team-b has the built-in runtime. */
const FUNCTIONS = [
  { tenant: "team-a", name: "near", node: NODE_1 },
  { tenant: "team-a", name: "far", node: NODE_2 },
  { tenant: "team-b", name: "far", node: NODE_2 },
];

beforeAll(async () => {
  const values = files.file(
    "values.json",
    JSON.stringify({ ...pinnedTo(NODE_1), forwarder: { enabled: true } }),
  );
  // The second test node's address takes the place of the cloud metadata service.
  await installChart(`-f ${values} --set networkPolicy.blockedRanges={${NODE_2.ip}/32} --create-namespace`);
  for (const tenant of ["team-a", "team-b"]) await cluster.clad(`tenant enable -n ${tenant}`);
  for (const { tenant, name, node } of FUNCTIONS) {
    const runtime = tenant === "team-b" ? ({ name: "node" } as const) : { image: RUNTIMES.node };
    await cluster.environment(tenant, name, { runtime: { ...runtime, podspec: pinnedTo(node) } });
    await cluster.deploy(tenant, name, PROBE, { env: name });
  }
});

test.each(FUNCTIONS)(
  "a function of $tenant on $node.name answers through a router on the first node",
  async ({ tenant, name, node }) => {
    expect(await callOnceRouted(`/${tenant}/${name}`)).toMatchObject({ status: 200 });
    const nodesOf = (pods: { spec?: { nodeName?: string } }[]) =>
      new Set(pods.map(({ spec }) => spec!.nodeName));
    expect(nodesOf(await cluster.recordedPods(tenant, name))).toEqual(new Set([node.name]));
    expect(nodesOf(await cluster.pods("cladding", "svc=router"))).toEqual(new Set([NODE_1.name]));
  },
);

test.skipIf(process.env.E2E_NODE_PROGRAM)("the images run the Dockerfile's Node.js", async () => {
  const shipped = new RegExp(`^v${SHIPPED_NODE_MAJOR}\\.`);
  expect((await callOnceRouted("/team-b/far")).text).toMatch(shipped);
  expect(await cluster.kubectl("exec -n cladding deployment/router -- node --version")).toMatch(shipped);
});

describe("with a firewall between the API server and pods", () => {
  const HIDDEN_PORTS = { storagesvc: "8000", router: "8888,8889", tenantcontroller: "8080" };
  const change = async (action: string) => {
    for (const [component, ports] of Object.entries(HIDDEN_PORTS))
      for (const { status } of await cluster.pods("cladding", `svc=${component}`)) {
        const rule = `OUTPUT -d ${status!.podIP!} -p tcp -m multiport --dports ${ports} -j DROP`;
        await runOn(NODE_1.name, `iptables -t raw ${action} ${rule}`);
      }
  };

  beforeAll(async () => {
    // Move the pods off the first node. Its kubelet has the same address as the API server, and its probes of
    // port 8080 must pass.
    const moved = JSON.stringify({ spec: { template: { spec: pinnedTo(NODE_2) } } });
    await cluster.kubectl("patch -n cladding deployment/tenantcontroller -p", moved);
    await cluster.kubectl("rollout status -n cladding deployment/tenantcontroller");
    await waitForControlPlane();
    await change("--insert");
  });
  afterAll(() => change("--delete"));

  test("the API server's service proxy gets no response", async () => {
    for (const service of ["storagesvc:80", "router-internal:8889", "tenantcontroller:80"]) {
      const target = `/api/v1/namespaces/cladding/services/${service}/proxy/healthz`;
      await expect(cluster.kube.send({ target, signal: AbortSignal.timeout(500) })).rejects.toThrow(
        "timeout",
      );
    }
  });

  async function uploadsAndCalls({ clad }: { clad: (line: string) => Promise<string> }, name: string) {
    const code = largeFunction(files, name, 8e6);
    await clad(`fn create -n team-b --name ${name} --env far --code ${code}`);
    expect(await eventually(() => clad(`fn test -n team-b --name ${name} --subpath a//b`))).toBe(name);
    expect((await clad(`fn get -n team-b --name ${name}`)) === readFileSync(code, "utf8")).toBe(true);
    await clad(`fn delete -n team-b --name ${name}`);
  }

  test("an administrator uploads, downloads, calls a function, and queries the tenant controller", async () => {
    await uploadsAndCalls({ clad: (line) => cluster.clad(line) }, "by-admin");
    expect(await cluster.clad("keys status")).toContain("team-a");
    expect(await cluster.clad("version")).toContain("server v");
  });

  test("a member does the same through the forwarder, and cannot port-forward to other pods", async () => {
    const member = await asMember(cluster, files, "team-b", "admin");
    await cluster.kubectl(
      `create rolebinding team-b -n cladding --role cladding-uploader --user ${member.user}`,
    );
    await eventually(() => member.clad("archive list -n team-b"));
    await uploadsAndCalls({ clad: (line) => member.clad(line) }, "by-member");

    const right = { verb: "get", resource: "pods", subresource: "portforward", namespace: "cladding" };
    const allowed = [];
    for (const {
      metadata: { name },
    } of await cluster.pods("cladding", "app.kubernetes.io/name"))
      if (await isAuthorized(cluster.kube, member.user, { ...right, name })) allowed.push(name);
    expect(allowed).toEqual([FORWARDER_POD]);
    const script = `process.stdout.write(["tcp", "tcp6"].map((name) => fs.readFileSync("/proc/net/" + name)).join(""))`;
    const sockets = await cluster.kubectl(`exec -n cladding ${FORWARDER_POD} -- node -e`, script);
    const listening = [...sockets.matchAll(/ (\w+):(\w{4}) \w+:0000 0A /g)].map(
      ([, host, port]) => `${host}:${parseInt(port!, 16)}`,
    );
    expect(listening.sort()).toEqual(["0100007F:8000", "0100007F:8889"]);
  });
});

describe.runIf(enforcesPolicy)("NetworkPolicy (needs Go)", () => {
  /** Tries to connect from each of team-a's pods to the runtime and fetcher of team-b's pods. */
  async function connections(): Promise<string[]> {
    const [pod] = await cluster.recordedPods("team-b", "far");
    const outcomes = [];
    for (const name of ["near", "far"])
      for (const port of [portOf(pod!), Port.fetcher])
        outcomes.push(
          (await callOnceRouted(`/team-a/${name}?host=${pod!.status!.podIP!}&port=${port}`)).text,
        );
    return outcomes;
  }

  const reach = async (host: string, port: number) =>
    (await callOnceRouted(`/team-a/near?host=${host}&port=${port}`)).text;

  test("a function reaches only the components' ports that ask for credentials", async () => {
    const ports = { router: [8888, 8889], executor: [8888], storagesvc: [8000] } as Record<string, number[]>;
    const open = [];
    for (const { metadata, status } of await cluster.pods("cladding", "svc")) {
      const name = metadata.labels!.svc!;
      for (const port of [Port.health, ...(ports[name] ?? [])])
        if ((await reach(status!.podIP!, port)) === "connected") open.push(`${name}:${port}`);
    }
    expect(open.sort()).toEqual(["router:8888", "router:8889", "storagesvc:8000", "tenantcontroller:8080"]);
    expect(await cluster.clad("tenant status -n team-a")).toMatch(/^functionPods +\d+ +200 /m);
  });

  test("a function reaches DNS, Services, the API server and other hosts, but a blocked range only with a grant", async () => {
    const listening = `require("net").createServer((socket) => socket.destroy()).listen(9099); setTimeout(process.exit, 300000)`;
    for (const { name } of [NODE_1, NODE_2])
      await runScript({ namespace: "default", name: `host-${name}` }, listening, {
        hostNetwork: true,
        nodeName: name,
      });
    await eventually(async () => expect(await reach(NODE_1.ip, 9099)).toBe("connected"));
    expect([await reach("router.cladding", 80), await reach("kubernetes.default", 443)]).toEqual([
      "connected",
      "connected",
    ]);
    expect(await reach(NODE_2.ip, 9099)).toBe("blocked");

    await cluster.clad("tenant enable -n team-a --allow-metadata-service");
    await eventually(async () => expect(await reach(NODE_2.ip, 9099)).toBe("connected"));
  });

  test("one tenant's pods cannot connect to another's, from either node, until the policy is removed", async () => {
    await callOnceRouted("/team-b/far");
    await eventually(async () => expect(await connections()).toEqual(Array(4).fill("blocked")));

    // Stop the tenant controller, which would recreate the policy.
    await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 0");
    await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));
    await cluster.kube.delete(NetworkPolicies, { namespace: "team-b", name: "cladding-functions" });
    await eventually(async () => expect(await connections()).toEqual(Array(4).fill("connected")));
  });
});

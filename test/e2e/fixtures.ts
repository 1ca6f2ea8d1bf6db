/** Provides the cluster, the chart install and the load generator that the end-to-end tests share. */

import { randomUUID } from "node:crypto";
import { afterAll, expect } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { Leases, Pods } from "../../src/kube/kinds.ts";
import type { Ref } from "../../src/kube/objects.ts";
import { CHART, helmCommands, RECOMMENDED } from "../support/chart.ts";
import { NODE_IMAGE, PYTHON_IMAGE, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import type { LoadReport } from "../support/load.ts";
import { HOSTNAME_LABEL, NODE_1, type TestNode } from "./node/config.ts";
import { runOn } from "./node/processes.ts";
import { waitForServices } from "./node/services.ts";

const { env } = process;

export const IMAGE = env.E2E_IMAGE ?? "";
export const RUNTIMES = {
  node: env.E2E_NODE_IMAGE ?? NODE_IMAGE,
  python: env.E2E_PYTHON_IMAGE ?? PYTHON_IMAGE,
};

/** Set if the tests started the nodes. Tests that access a node's processes or network need this. */
export const ownNode = env.E2E_OWN_NODE;
export const enforcesPolicy = Boolean(env.E2E_ENFORCES_POLICY);

/** Returns the pod spec fields that pin a pod to a test node. */
export const pinnedTo = ({ name }: TestNode) => ({ nodeSelector: { [HOSTNAME_LABEL]: name } });

export const RESTRICTED = { "pod-security.kubernetes.io/enforce": "restricted" };

export const cluster = await TestCluster.connect({
  kubeconfig: env.KUBECONFIG ?? "",
  kubectl: "kubectl",
  nodeImage: RUNTIMES.node,
});
export const files = scratch();
afterAll(() => {
  cluster.kube.close();
  files.remove();
});

export { CHART, RECOMMENDED };
export const { helm } = helmCommands("helm");

/** Installs or upgrades, and waits until only the new pods are left. */
export async function installChart(flags = RECOMMENDED, chart = CHART): Promise<void> {
  const [, image, tag] = /^(.*):([^:/]+)$/.exec(IMAGE) ?? [];
  const where = `--set repository=,image=${image},imageTag=${tag},routerServiceType=ClusterIP`;
  await helm(`upgrade --install cladding ${chart} --wait --timeout 5m ${where} ${flags}`);
  await waitForControlPlane();
}

export async function waitForControlPlane(): Promise<void> {
  await eventually(async () => {
    const unsettled = (await cluster.pods("cladding", "svc")).filter(
      (pod) => !isReady(pod) || pod.metadata.deletionTimestamp,
    );
    expect(unsettled.map(({ metadata }) => metadata.name)).toEqual([]);
  }, 180_000);
  if (ownNode) await waitForServices(cluster.kube, "cladding");
}

/**
 * Sends a request, and retries until the route exists. The leader reports a route as admitted before every
 * router has it.
 */
export function callOnceRouted(...args: Parameters<typeof cluster.call>) {
  return eventually(async () => {
    const response = await cluster.call(...args);
    expect(response.text).not.toContain("no_route");
    return response;
  });
}

export async function leaderOf(component: string): Promise<string | undefined> {
  return (await cluster.kube.get(Leases, { namespace: "cladding", name: `fission-${component}` }))?.spec
    ?.holderIdentity;
}

/** Runs a Node.js script in a pod. It uses Cladding's image, which every cluster under test has. */
export async function runScript(
  ref: Ref,
  script: string,
  { hostNetwork = false, nodeName }: { hostNetwork?: boolean; nodeName?: string } = {},
) {
  const securityContext = {
    runAsNonRoot: true,
    allowPrivilegeEscalation: false,
    capabilities: { drop: ["ALL"] },
    seccompProfile: { type: "RuntimeDefault" },
  };
  const container = {
    name: "script",
    image: IMAGE,
    imagePullPolicy: "IfNotPresent",
    command: ["node", "-e", script],
    securityContext,
  };
  const spec = {
    containers: [container],
    hostNetwork,
    nodeName,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
  };
  await eventually(() => cluster.kube.create(Pods, { metadata: ref, spec }));
  return eventually(async () => {
    const pod = (await cluster.kube.get(Pods, ref))!;
    expect(isReady(pod)).toBe(true);
    return pod;
  });
}

export const logOf = ({ namespace, name }: Ref, flags = "") =>
  cluster.kubectl(`logs -n ${namespace} ${name} ${flags}`);

/**
 * A load generator that exits on its own. Half of its clients reuse connections, and half reconnect for each
 * request.
 */
const loadScript = (paths: string[]) => `
  const paths = ${JSON.stringify(paths)};
  const http = require("http");
  const report = { succeeded: 0, failures: [], bodies: [] };
  const once = (agent, path) => new Promise((resolve) => {
    const fail = (cause) => resolve(report.failures.length < 20 && report.failures.push(new Date().toISOString() + " " + path + " " + cause));
    http.get("http://router.cladding" + path, { agent, signal: AbortSignal.timeout(30000) }, (response) => {
      let body = "";
      response.on("error", fail).on("data", (chunk) => (body += chunk)).on("end", () => {
        if (response.statusCode !== 200) return fail(response.statusCode + " " + body);
        report.succeeded++;
        resolve(report.bodies.includes(body) || report.bodies.push(body));
      });
    }).on("error", fail);
  });
  for (const agent of [new http.Agent({ keepAlive: true }), false]) {
    (async () => { for (let i = 0; ; i++) await once(agent, paths[i % paths.length]).then(() => new Promise((resolve) => setTimeout(resolve, 25))); })();
  }
  setInterval(() => console.log(JSON.stringify(report)), 500);
  setTimeout(() => process.exit(), 600000);`;

/** Sends requests to the paths in turn while `during` runs, from a pod and through the router's Service. */
export async function underLoad(
  paths: string | string[],
  during: () => Promise<unknown>,
): Promise<LoadReport> {
  const ref = { namespace: "default", name: `load-${randomUUID()}` };
  const progress = (beyond: number) =>
    eventually(async () => {
      const report = JSON.parse(await logOf(ref, "--tail 1")) as LoadReport;
      expect(report.succeeded + report.failures.length).toBeGreaterThan(beyond + 10);
      return report;
    });
  // Run on the first node, which no test drains or disconnects.
  await runScript(ref, loadScript([paths].flat()), { nodeName: ownNode && NODE_1.name });
  try {
    await progress(0);
    await during();
    return await progress((await progress(0)).succeeded);
  } finally {
    await cluster.kube.delete(Pods, ref);
  }
}

/** Kills a container without letting it clean up, as an out-of-memory kill does. */
export async function killContainer(pod: Ref, container: string): Promise<void> {
  const { spec, status } = (await cluster.kube.get(Pods, pod))!;
  const id = status!.containerStatuses!.find(({ name }) => name === container)!.containerID!;
  await runOn(
    spec!.nodeName!,
    `ctr -n k8s.io tasks kill --signal SIGKILL ${id.replace("containerd://", "")}`,
  );
}

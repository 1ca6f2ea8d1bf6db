import { randomUUID } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { sleep } from "../../src/base/time.ts";
import { Leases, Pods } from "../../src/kube/kinds.ts";
import type { Ref } from "../../src/kube/objects.ts";
import { NODE_IMAGE, PYTHON_IMAGE, TestCluster } from "../support/cluster.ts";
import { attempt, scratch, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import type { LoadReport } from "../support/load.ts";
import { servicesAnswer } from "./node/services.ts";

const { env } = process;

export const IMAGE = env.E2E_IMAGE ?? "";
export const RUNTIMES = {
  node: env.E2E_NODE_IMAGE ?? NODE_IMAGE,
  python: env.E2E_PYTHON_IMAGE ?? PYTHON_IMAGE,
};

/** Tests that reach under Kubernetes can run only on our own node. */
export const ownNode = env.E2E_OWN_NODE;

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

export const CHART = "charts/cladding";
export const RECOMMENDED = `-f ${CHART}/values-recommended.yaml`;

export const helm = (line: string) => succeed(["helm", ...words(line), "--namespace", "cladding"]);
export const tryHelm = (line: string) => attempt(["helm", ...words(line), "--namespace", "cladding"]);

/** Installs or upgrades, and waits until only the new pods are left. */
export async function installChart(flags = RECOMMENDED): Promise<void> {
  const [, image, tag] = /^(.*):([^:/]+)$/.exec(IMAGE) ?? [];
  const where = `--set repository=,image=${image},imageTag=${tag},routerServiceType=ClusterIP`;
  await helm(`upgrade --install cladding ${CHART} --wait --timeout 5m ${where} ${flags}`);
  await controlPlaneSettled();
}

export async function controlPlaneSettled(): Promise<void> {
  await eventually(async () => {
    const unsettled = (await cluster.pods("cladding", "svc")).filter(
      (pod) => !isReady(pod) || pod.metadata.deletionTimestamp,
    );
    expect(unsettled.map(({ metadata }) => metadata.name)).toEqual([]);
  }, 180_000);
  if (ownNode) await servicesAnswer(cluster.kube, "cladding");
}

/** Only the leading router says that a route is admitted, and each of the others hears of it in its own time. */
export function callOnceRouted(...call: Parameters<typeof cluster.call>) {
  return eventually(async () => {
    const answer = await cluster.call(...call);
    expect(answer.text).not.toContain("no_route");
    return answer;
  });
}

export async function leaderOf(component: string): Promise<string | undefined> {
  return (await cluster.kube.get(Leases, { namespace: "cladding", name: `fission-${component}` }))?.spec
    ?.holderIdentity;
}

/** Runs a script in a pod, from our image because every cluster under test has it. */
export async function runScript(
  ref: Ref,
  script: string,
  { labels = {}, annotations = {}, hostNetwork = false } = {},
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
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
  };
  await eventually(() => cluster.kube.create(Pods, { metadata: { ...ref, labels, annotations }, spec }));
  return eventually(async () => {
    const pod = (await cluster.kube.get(Pods, ref))!;
    expect(isReady(pod)).toBe(true);
    return pod;
  });
}

export const logOf = ({ namespace, name }: Ref, flags = "") =>
  cluster.kubectl(`logs -n ${namespace} ${name} ${flags}`);

/** Half of its clients keep their connections, and half connect anew each time. It ends by itself. */
const loadScript = (path: string) => `
  const http = require("http");
  const report = { succeeded: 0, failures: [], bodies: [] };
  const once = (agent) => new Promise((resolve) => {
    const fail = (cause) => resolve(report.failures.length < 20 && report.failures.push(new Date().toISOString() + " " + cause));
    http.get("http://router.cladding${path}", { agent, signal: AbortSignal.timeout(30000) }, (response) => {
      let body = "";
      response.on("error", fail).on("data", (chunk) => (body += chunk)).on("end", () => {
        if (response.statusCode !== 200) return fail(response.statusCode + " " + body);
        report.succeeded++;
        resolve(report.bodies.includes(body) || report.bodies.push(body));
      });
    }).on("error", fail);
  });
  for (const agent of [new http.Agent({ keepAlive: true }), false]) {
    (async () => { for (;;) await once(agent).then(() => new Promise((resolve) => setTimeout(resolve, 25))); })();
  }
  setInterval(() => console.log(JSON.stringify(report)), 500);
  setTimeout(() => process.exit(), 600000);`;

/** Calls a route through the router's Service, from inside the cluster, for as long as `during` runs. */
export async function underLoad(path: string, during: () => Promise<unknown>): Promise<LoadReport> {
  const ref = { namespace: "default", name: `load-${randomUUID()}` };
  const progress = (beyond: number) =>
    eventually(async () => {
      const report = JSON.parse(await logOf(ref, "--tail 1")) as LoadReport;
      expect(report.succeeded + report.failures.length).toBeGreaterThan(beyond + 10);
      return report;
    });
  await runScript(ref, loadScript(path));
  try {
    await progress(0);
    await during();
    return await progress((await progress(0)).succeeded);
  } finally {
    await cluster.kube.delete(Pods, ref);
  }
}

/** Kills one of the node's programs, and keeps it from restarting for a while. */
export async function stopFor(program: string, ms: number): Promise<void> {
  const held = join(ownNode!, `${program}.held`);
  writeFileSync(held, "");
  process.kill(Number(readFileSync(join(ownNode!, `${program}.pid`), "utf8")), "SIGKILL");
  await sleep(ms);
  rmSync(held);
}

/** As an out-of-memory kill would: the process gets no chance to tidy up. */
export async function killContainer(pod: Ref, container: string): Promise<void> {
  const id = (await cluster.kube.get(Pods, pod))!.status!.containerStatuses!.find(
    ({ name }) => name === container,
  )!.containerID!;
  await succeed(words(`ctr -n k8s.io tasks kill --signal SIGKILL ${id.replace("containerd://", "")}`));
}

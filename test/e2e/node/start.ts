/** Starts a real Kubernetes cluster, inside the private Linux namespaces that `launch.ts` has created. */

import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { linkedAbortController, MINUTE, poll } from "../../../src/base/time.ts";
import {
  adminKubeconfig,
  apiServerFlags,
  ETCD_ENV,
  etcdFlags,
  type ProgramFlags,
} from "../../../src/local/kubernetes-config.ts";
import { ensurePki, type Pki } from "../../../src/local/pki.ts";
import { attempt, succeed, words } from "../../support/commands.ts";
import { eventually } from "../../support/eventually.ts";
import { inParallel } from "../../support/load.ts";
import * as config from "./config.ts";
import { NODE_1, NODE_2, type TestNode } from "./config.ts";
import { createMachines } from "./namespaces.ts";
import { CLUSTER_DIR, onNode, runOn, supervise, writeFile } from "./processes.ts";

const kubeconfig = join(CLUSTER_DIR, "kubeconfig");
const [machines, programs, kubelets] = [
  linkedAbortController(),
  linkedAbortController(),
  linkedAbortController(),
];

const kubectl = (line: string, ...more: string[]) => succeed(words(`kubectl ${line}`, more));

function start(node: TestNode, program: string, flags: ProgramFlags, env?: NodeJS.ProcessEnv): void {
  void supervise(node, program, flags, { signal: (program === "kubelet" ? kubelets : programs).signal, env });
}

async function startControlPlane(pki: Pki): Promise<void> {
  const layout = { dir: CLUSTER_DIR, pki, ports: config.PORTS };
  writeFile("kubeconfig", (await adminKubeconfig(layout)).replace("//127.0.0.1:", `//${NODE_1.ip}:`));
  start(NODE_1, "etcd", { ...etcdFlags(layout), "data-dir": "/run/etcd" }, ETCD_ENV);
  const reachable = {
    "bind-address": "0.0.0.0",
    "advertise-address": NODE_1.ip,
    "endpoint-reconciler-type": "lease",
  };
  start(NODE_1, "kube-apiserver", { ...apiServerFlags(layout), ...reachable });
  await eventually(() => kubectl("get --raw /readyz"));

  // Keep leader election on, as in production. An API server outage then restarts these programs, which
  // resets the nodes' grace period.
  const common = { kubeconfig, "secure-port": 0 };
  const signing = {
    "root-ca-file": pki.cert("cluster-ca"),
    "service-account-private-key-file": pki.key("service-accounts"),
  };
  start(NODE_1, "kube-controller-manager", { ...common, ...signing, "flex-volume-plugin-dir": "/run/flex" });
  start(NODE_1, "kube-scheduler", common);
  start(NODE_1, "coredns", { conf: writeFile("Corefile", config.corefile(kubeconfig)) });

  for (const name of ["archives", "store"] as const) {
    mkdirSync(`/run/${name}`);
    await kubectl("create -f", writeFile("volume.json", config.volume(name, `/run/${name}`)));
  }
}

async function startContainerd(node: TestNode): Promise<void> {
  const cniDir = dirname(writeFile(`${node.name}/cni/pods.conflist`, config.cniConfig(node)));
  const settings = config.containerdConfig(cniDir, process.env.E2E_CNI_DIR ?? "");
  start(node, "containerd", { config: writeFile(`${node.name}/containerd.toml`, settings) });
  await eventually(() => runOn(node.name, "ctr version"));
  const { E2E_IMAGE_DIRS = "", E2E_STOCK_IMAGES = [] } = process.env;
  for (const folder of E2E_IMAGE_DIRS.split(delimiter).concat(E2E_STOCK_IMAGES)) {
    for (const name of readdirSync(folder).filter((each) => each.endsWith(".tar")))
      await runOn(node.name, "ctr -n k8s.io images import", join(folder, name));
  }
}

async function startKubelet(node: TestNode, pki: Pki): Promise<void> {
  const identity = { kubeconfig, "hostname-override": node.name };
  start(node, "kubelet", {
    ...identity,
    "node-ip": node.ip,
    // Collect statistics rarely. Every kubelet sees the whole machine's cgroups, and no test reads them.
    "housekeeping-interval": "10m",
    "volume-plugin-dir": "/run/flex",
    config: writeFile(`${node.name}/kubelet.json`, config.kubeletConfig(pki)),
  });
  start(node, "kube-proxy", {
    ...identity,
    "cluster-cidr": config.POD_RANGE,
    "conntrack-max-per-core": 0,
    // This is also the delay after a failed sync, which happens if kube-router rewrites the filter table at
    // the same time.
    "iptables-sync-period": "3s",
    "oom-score-adj": 0,
  });
  await eventually(() => kubectl(`wait --for=condition=Ready --timeout=5s node/${node.name}`));
  if (!process.env.E2E_ENFORCES_POLICY) return;
  // Wait for kube-proxy's first sync. If kube-router corrupts that sync, later syncs do not repair it and no
  // Service works.
  await eventually(async () => {
    const rules = await runOn(node.name, "iptables -t nat --list-rules KUBE-SERVICES");
    if (!rules.includes(`${config.API_SERVICE_IP}/32`))
      throw new Error("kube-proxy has yet to write its rules");
  });
  start(node, "kube-router", {
    ...identity,
    "service-cluster-ip-range": config.SERVICE_RANGE,
    "run-firewall": true,
    "run-router": false,
    "run-service-proxy": false,
    "enable-cni": false,
  });
}

/** Keeps the cluster running after the tests, for debugging. */
async function holdForDebugging(): Promise<void> {
  const held = writeFile("cluster.held", "");
  const target = `"$(pgrep -f '^kubelet.*${join(CLUSTER_DIR, NODE_1.name)}')"`;
  console.error(
    `To enter ${NODE_1.name}: KUBECONFIG=${kubeconfig} nsenter --all --target ${target}\n` +
      `The cluster stops in an hour, or when you remove ${held}`,
  );
  await poll(() => !existsSync(held), { timeoutMs: 60 * MINUTE, everyMs: 500 });
}

/**
 * Saves the pod logs and deletes the containers, whose cgroups would remain after the namespaces are gone.
 */
async function cleanUp({ name }: TestNode): Promise<void> {
  await attempt(onNode(name, ["cp", "-R", "/var/log/.", join(CLUSTER_DIR, "logs", name)]));
  const runc = "runc --root /run/containerd/runc/k8s.io";
  // The command fails if a container exits while it is listing.
  const ids = await eventually(() => runOn(name, `${runc} list --quiet`));
  const remove = (id: string) => attempt(onNode(name, words(`${runc} delete --force ${id}`)));
  await inParallel(ids.split("\n").filter(Boolean), 16, remove);
}

/** Starts the cluster, and returns a function that stops it. */
export async function startCluster(nodes: TestNode[]): Promise<() => Promise<void>> {
  await createMachines(nodes, machines.signal);
  const addresses = ["127.0.0.1", config.API_SERVICE_IP, ...nodes.map(({ ip }) => ip)];
  const pki = await ensurePki(join(CLUSTER_DIR, "pki"), addresses);
  await Promise.all([startControlPlane(pki), ...nodes.map(startContainerd)]);
  await Promise.all(nodes.map((node) => startKubelet(node, pki)));

  return async () => {
    if (process.env.E2E_HOLD) await holdForDebugging();
    kubelets.abort();
    await Promise.all(nodes.map(cleanUp));
    programs.abort();
    machines.abort();
  };
}

/** Vitest's global setup. */
export default () => startCluster([NODE_1, NODE_2]);

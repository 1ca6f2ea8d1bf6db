/** A real one-node Kubernetes. `main.ts` has put this process into private namespaces, which end with it. */
import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { childController, MINUTE, poll, sleep } from "../../../src/base/time.ts";
import { Child } from "../../../src/local/child.ts";
import {
  adminKubeconfig,
  apiServerFlags,
  asArguments,
  ETCD_ENV,
  etcdFlags,
  type Flags,
} from "../../../src/local/kubernetes-config.ts";
import { ensurePki, type Pki } from "../../../src/local/pki.ts";
import { attempt, succeed, words } from "../../support/commands.ts";
import { eventually } from "../../support/eventually.ts";
import * as config from "./config.ts";

const dir = process.env.E2E_OWN_NODE ?? "";
const kubeconfig = join(dir, "kubeconfig");
const running = childController();

/** The kubelet writes these at its start, and they are not the namespace's own but the whole machine's. */
const MACHINE_SETTINGS = words(
  "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes",
);

const run = (line: string, ...more: string[]) => succeed(words(line, more));

function file(name: string, content: string | object): string {
  const path = join(dir, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" ? content : JSON.stringify(content));
  return path;
}

/** Restarts a program whenever it ends, as a node would, but not while a test holds it off with a `.held` file. */
async function supervise(program: string, flags: Flags, env: NodeJS.ProcessEnv = {}): Promise<void> {
  const log = file(`logs/${program}.log`, "");
  while (!running.signal.aborted) {
    await poll(() => !existsSync(join(dir, `${program}.held`)), { timeoutMs: Infinity });
    const command = [program, ...asArguments(flags)];
    const child = new Child({
      command,
      env: { PATH: process.env.PATH, ...env },
      onOutput: (chunk) => appendFileSync(log, chunk),
    });
    file(`${program}.pid`, String(child.pid));
    await child.exited;
    await sleep(1000);
  }
}

async function isolate(): Promise<void> {
  if (process.ppid !== 1)
    throw new Error('Start these tests with "npm run test:e2e", which gives them namespaces of their own.');
  await run("mount --make-rshared /");
  for (const path of words("/run /var/log /var/lib/cni /var/lib/containerd /var/lib/kubelet")) {
    await run("mount --mkdir -t tmpfs tmpfs", path);
  }
  for (const setting of MACHINE_SETTINGS) {
    await run(
      "mount --bind",
      file(`settings/${setting}`, readFileSync(`/proc/sys/${setting}`, "utf8")),
      `/proc/sys/${setting}`,
    );
  }
  const links = [
    "link set lo up",
    "link add up0 type veth peer name up1",
    "link set up0 up",
    "link set up1 up",
  ];
  const routes = [`address add ${config.NODE_IP}/32 dev up0`, "route add default dev up0"];
  await succeed(words("ip -batch -"), { input: [...links, ...routes].join("\n") });
  writeFileSync("/proc/sys/net/ipv4/ip_forward", "1");
}

async function startControlPlane(pki: Pki): Promise<void> {
  const layout = { dir, pki, ports: config.PORTS };
  file("kubeconfig", await adminKubeconfig(layout));
  void supervise("etcd", { ...etcdFlags(layout), "data-dir": "/run/etcd" }, ETCD_ENV);
  const reachable = {
    "bind-address": "0.0.0.0",
    "advertise-address": config.NODE_IP,
    "endpoint-reconciler-type": "lease",
  };
  void supervise("kube-apiserver", { ...apiServerFlags(layout), ...reachable });
  await eventually(() => run("kubectl get --raw /readyz"));

  // With leader election, as anywhere: an outage of the API server restarts them, and with that the nodes' grace period.
  const common = { kubeconfig, "secure-port": 0 };
  const signing = {
    "root-ca-file": pki.cert("cluster-ca"),
    "service-account-private-key-file": pki.key("service-accounts"),
  };
  void supervise("kube-controller-manager", { ...common, ...signing, "flex-volume-plugin-dir": "/run/flex" });
  void supervise("kube-scheduler", common);
}

async function startNode(pki: Pki): Promise<void> {
  const identity = { kubeconfig, "hostname-override": config.NODE };
  void supervise("kubelet", {
    ...identity,
    "node-ip": config.NODE_IP,
    "volume-plugin-dir": "/run/flex",
    config: file("kubelet.json", config.kubeletConfig(pki)),
  });
  void supervise("kube-proxy", {
    ...identity,
    "cluster-cidr": config.POD_RANGE,
    "conntrack-max-per-core": 0,
    "oom-score-adj": 0,
  });
  void supervise("coredns", { conf: file("Corefile", config.corefile(kubeconfig)) });

  mkdirSync("/run/archives");
  await run("kubectl create -f", file("volume.json", config.archiveVolume("/run/archives")));
  await eventually(() => run(`kubectl wait --for=condition=Ready --timeout=5s node/${config.NODE}`));
}

async function startContainerd(): Promise<void> {
  file("cni/pods.conflist", config.CNI);
  void supervise("containerd", {
    config: file("containerd.toml", config.containerdConfig(dir, process.env.E2E_CNI_DIR ?? "")),
  });
  await eventually(() => run("ctr version"));
  const { E2E_IMAGE_DIRS = "", E2E_STOCK_IMAGES = [] } = process.env;
  for (const folder of E2E_IMAGE_DIRS.split(delimiter).concat(E2E_STOCK_IMAGES)) {
    for (const name of readdirSync(folder).filter((each) => each.endsWith(".tar")))
      await run("ctr -n k8s.io images import", join(folder, name));
  }
}

/** Leaves the node as the tests have left it, for someone to look at. */
async function hold(): Promise<void> {
  const held = file("node.held", "");
  console.error(
    `To enter the node: KUBECONFIG=${kubeconfig} nsenter --all --target "$(pgrep -f '^kubelet.*${dir}')"\n` +
      `It stops in an hour, or when you remove ${held}`,
  );
  await poll(() => !existsSync(held), { timeoutMs: 60 * MINUTE, everyMs: 500 });
}

export default async function setup() {
  await isolate();
  const pki = await ensurePki(join(dir, "pki"), ["127.0.0.1", config.NODE_IP, config.API_SERVICE_IP]);
  await Promise.all([startControlPlane(pki), startContainerd()]);
  await startNode(pki);

  return async () => {
    if (process.env.E2E_HOLD) await hold();
    running.abort();
    process.kill(Number(readFileSync(join(dir, "kubelet.pid"), "utf8")), "SIGKILL");
    cpSync("/var/log", join(dir, "logs"), {
      recursive: true,
      filter: (path) => path !== "/var/log/containers",
    });
    // Cgroups are the one thing that does not end with the namespaces.
    const runc = "runc --root /run/containerd/runc/k8s.io";
    // The list fails if a container ends while it is made.
    const ids = await eventually(() => run(`${runc} list --quiet`));
    for (const id of ids.split("\n").filter(Boolean)) await attempt(words(`${runc} delete --force ${id}`));
    for (const name of readdirSync(dir).filter((each) => each.endsWith(".pid") && each !== "kubelet.pid")) {
      await attempt(["kill", "-KILL", readFileSync(join(dir, name), "utf8")]);
    }
  };
}

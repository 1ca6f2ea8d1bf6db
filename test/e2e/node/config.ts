/** Configures the test nodes. Their addresses exist only inside their network namespaces. */

import type { Pki } from "../../../src/local/pki.ts";

export interface TestNode {
  name: string;
  ip: string;
  podRange: string;
}

/** The first node runs the Kubernetes control plane, DNS and the test process, as well as pods. */
export const NODE_1: TestNode = { name: "node-1", ip: "10.90.0.1", podRange: "10.91.1.0/24" };
export const NODE_2: TestNode = { name: "node-2", ip: "10.90.0.2", podRange: "10.91.2.0/24" };

export const POD_RANGE = "10.91.0.0/16";
export const SERVICE_RANGE = "10.96.0.0/16";
export const API_SERVICE_IP = "10.96.0.1";
export const PORTS = { apiServer: 6443, etcd: 2379, etcdPeer: 2380 };
export const PAUSE_IMAGE = "localhost/pause:e2e";
export const HOSTNAME_LABEL = "kubernetes.io/hostname";

/** The file in which the host-local IPAM plugin stores the last IP that it assigned. */
export const LAST_POD_IP = "/var/lib/cni/networks/pods/last_reserved_ip.0";

/**
 * Returns a routed pod network. With a bridge, traffic between pods would need a kernel module to reach
 * iptables.
 */
export function cniConfig({ podRange }: TestNode) {
  const ipam = { type: "host-local", subnet: podRange, routes: [{ dst: "0.0.0.0/0" }] };
  return { cniVersion: "1.0.0", name: "pods", plugins: [{ type: "ptp", ipam }] };
}

/** Returns a config that works inside a container, where cgroups, AppArmor and OOM scores cannot be set. */
export function containerdConfig(cniConfigDir: string, plugins: string): string {
  return `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni = { bin_dir = ${JSON.stringify(plugins)}, conf_dir = ${JSON.stringify(cniConfigDir)} }
`;
}

export function kubeletConfig(pki: Pki) {
  return {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
    tlsCertFile: pki.cert("node"),
    tlsPrivateKeyFile: pki.key("node"),
    authentication: { x509: { clientCAFile: pki.cert("cluster-ca") }, webhook: { enabled: false } },
    authorization: { mode: "AlwaysAllow" },
    clusterDNS: [NODE_1.ip],
    clusterDomain: "cluster.local",
    resolvConf: "",
    maxPods: 250,
    // The kubelet must not manage the machine's cgroups, memory or disk.
    featureGates: { KubeletInUserNamespace: true },
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    evictionHard: { "memory.available": "1Mi" },
    failSwapOn: false,
    imageGCHighThresholdPercent: 100,
    localStorageCapacityIsolation: false,
    oomScoreAdj: 0,
  };
}

export function corefile(kubeconfig: string): string {
  return `. {\n  bind ${NODE_1.ip}\n  kubernetes cluster.local {\n    kubeconfig ${kubeconfig}\n  }\n}\n`;
}

/** Returns a PersistentVolume for one of the chart's claims, because the cluster has no provisioner. */
export function volume(name: "archives" | "store", path: string) {
  const onNode = { key: HOSTNAME_LABEL, operator: "In", values: [NODE_1.name] };
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name },
    spec: {
      // A claim gets the smallest volume that fits, and only the store asks for more than 8Gi.
      capacity: { storage: name === "archives" ? "8Gi" : "10Gi" },
      accessModes: ["ReadWriteOnce"],
      local: { path },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNode] }] } },
    },
  };
}

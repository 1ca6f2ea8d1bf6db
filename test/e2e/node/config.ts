/** Settings of the real nodes. Their addresses exist only inside their own network namespaces. */
import type { Pki } from "../../../src/local/pki.ts";

export interface TestNode {
  name: string;
  ip: string;
  podRange: string;
}

/** Runs Kubernetes' control plane, DNS and the test process as well as pods. */
export const NODE_1: TestNode = { name: "node-1", ip: "10.90.0.1", podRange: "10.91.1.0/24" };
export const NODE_2: TestNode = { name: "node-2", ip: "10.90.0.2", podRange: "10.91.2.0/24" };

export const POD_RANGE = "10.91.0.0/16";
export const SERVICE_RANGE = "10.96.0.0/16";
export const API_SERVICE_IP = "10.96.0.1";
export const PORTS = { apiServer: 6443, etcd: 2379, etcdPeer: 2380 };
export const PAUSE_IMAGE = "localhost/pause:e2e";
export const HOSTNAME_LABEL = "kubernetes.io/hostname";

/** Where the address plugin remembers the last address that it gave out. */
export const LAST_POD_IP = "/var/lib/cni/networks/pods/last_reserved_ip.0";

/** Routed, not bridged, so that all traffic between pods passes through iptables without any kernel module. */
export function cniConfig({ podRange }: TestNode) {
  const ipam = { type: "host-local", subnet: podRange, routes: [{ dst: "0.0.0.0/0" }] };
  return { cniVersion: "1.0.0", name: "pods", plugins: [{ type: "ptp", ipam }] };
}

/** The node may itself be a container, in which cgroups, AppArmor and OOM scores are not ours to set. */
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
    // It has no say over the machine's cgroups, memory or disk.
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

/** There is no provisioner, so the chart's claim gets this. */
export function archiveVolume(path: string) {
  const onNode = { key: HOSTNAME_LABEL, operator: "In", values: [NODE_1.name] };
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: "archives" },
    spec: {
      capacity: { storage: "8Gi" },
      accessModes: ["ReadWriteOnce"],
      local: { path },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNode] }] } },
    },
  };
}

/** Lists the versions and download locations of etcd and the Kubernetes programs. */

import type { Release } from "./download.ts";

export type Program = "etcd" | "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" | "kubectl";

/** Programs that must be installed from the same source, because their versions have to match. */
export interface ProgramGroup {
  programs: Program[];
  /** The name of the group's folder in the cache. */
  name: string;
  condaPackage: string;
  /** `member` is the program's path inside the download, if that is a tar archive. */
  release: (program: Program) => Release & { member?: string };
}

const KUBERNETES = "1.34.3";

/**
 * The versions differ because conda-forge has no later etcd, and etcd's 3.4 releases lack some architectures.
 */
const ETCD = { conda: "3.4.16", release: "3.6.5" };

export const OLDEST_KUBERNETES_MINOR = 32;

export function programGroups(env: NodeJS.ProcessEnv): ProgramGroup[] {
  const arch = process.arch === "x64" ? "amd64" : process.arch;
  const kubernetesBase = env.CLADDING_KUBERNETES_MIRROR || "https://dl.k8s.io/release";
  const etcdBase = `${env.CLADDING_ETCD_MIRROR || "https://github.com/etcd-io/etcd/releases/download"}/v${ETCD.release}`;
  const etcdFolder = `etcd-v${ETCD.release}-linux-${arch}`;

  const fromKubernetes = (program: Program) => {
    const url = `${kubernetesBase}/v${KUBERNETES}/bin/linux/${arch}/${program}`;
    return { url, checksumUrl: `${url}.sha256` };
  };
  return [
    {
      programs: ["etcd"],
      name: `etcd-${ETCD.conda}-or-${ETCD.release}`,
      condaPackage: `etcd=${ETCD.conda}`,
      release: () => ({
        url: `${etcdBase}/${etcdFolder}.tar.gz`,
        checksumUrl: `${etcdBase}/SHA256SUMS`,
        member: `${etcdFolder}/etcd`,
      }),
    },
    {
      programs: ["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
      name: `kubernetes-${KUBERNETES}`,
      condaPackage: `kubernetes-server=${KUBERNETES}`,
      release: fromKubernetes,
    },
    {
      programs: ["kubectl"],
      name: `kubectl-${KUBERNETES}`,
      condaPackage: `kubernetes-client=${KUBERNETES}`,
      release: fromKubernetes,
    },
  ];
}

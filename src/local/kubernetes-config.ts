/** Builds the flags, environment and kubeconfig for the embedded cluster's etcd and API server. */

import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { toYaml } from "../base/yaml.ts";
import { LOOPBACK } from "../kube/address-resolver.ts";
import type { Pki } from "./pki.ts";
import type { FixedPorts } from "./ports.ts";

export interface ClusterLayout {
  dir: string;
  pki: Pki;
  ports: Pick<FixedPorts, "apiServer" | "etcd" | "etcdPeer">;
}

export type ProgramFlags = Record<string, string | number | boolean>;

export function asArguments(flags: ProgramFlags): string[] {
  return Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
}

/**
 * Without progress notifications, the API server's watch caches time out on etcd 3.4. Later versions ignore
 * this.
 */
export const ETCD_ENV = { ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL: "2s" };

/**
 * Returns environment variables for etcd and the Kubernetes programs. With CLADDING_DISPOSABLE_CLUSTER=true
 * they use less CPU, for tests that run several clusters on few cores. They then use more memory, and a power
 * failure can destroy the cluster.
 */
export function tuningEnv(): NodeJS.ProcessEnv {
  if (process.env.CLADDING_DISPOSABLE_CLUSTER !== "true") return {};
  return { GOGC: "400", GOMAXPROCS: "1", ETCD_UNSAFE_NO_FSYNC: "true" };
}

const url = (port: number) => `https://${LOOPBACK}:${port}`;

export function etcdFlags({ dir, pki, ports }: ClusterLayout): ProgramFlags {
  const tls = (prefix: string) => ({
    [`${prefix}cert-file`]: pki.cert("etcd"),
    [`${prefix}key-file`]: pki.key("etcd"),
    [`${prefix}trusted-ca-file`]: pki.cert("etcd-ca"),
    [`${prefix}client-cert-auth`]: true,
  });
  return {
    "data-dir": join(dir, "etcd"),
    "listen-client-urls": url(ports.etcd),
    "advertise-client-urls": url(ports.etcd),
    "listen-peer-urls": url(ports.etcdPeer),
    "initial-advertise-peer-urls": url(ports.etcdPeer),
    "initial-cluster": `default=${url(ports.etcdPeer)}`,
    // Short timeouts let the only member elect itself quickly.
    "heartbeat-interval": 20,
    "election-timeout": 100,
    ...tls(""),
    ...tls("peer-"),
  };
}

export function apiServerFlags({ pki, ports }: ClusterLayout): ProgramFlags {
  return {
    "bind-address": LOOPBACK,
    "advertise-address": LOOPBACK,
    "secure-port": ports.apiServer,
    "endpoint-reconciler-type": "none",
    "service-cluster-ip-range": "10.96.0.0/16",
    "anonymous-auth": false,
    "authorization-mode": "RBAC",
    "client-ca-file": pki.cert("cluster-ca"),
    "tls-cert-file": pki.cert("apiserver"),
    "tls-private-key-file": pki.key("apiserver"),
    "etcd-servers": url(ports.etcd),
    "etcd-cafile": pki.cert("etcd-ca"),
    "etcd-certfile": pki.cert("etcd-client"),
    "etcd-keyfile": pki.key("etcd-client"),
    "kubelet-certificate-authority": pki.cert("cluster-ca"),
    "kubelet-client-certificate": pki.cert("apiserver"),
    "kubelet-client-key": pki.key("apiserver"),
    "kubelet-preferred-address-types": "InternalIP",
    "service-account-issuer": "https://kubernetes.default.svc",
    "service-account-key-file": pki.key("service-accounts"),
    "service-account-signing-key-file": pki.key("service-accounts"),
    profiling: false,
  };
}

/**
 * Writes an audit policy and returns its flags. It logs the request metadata of ServiceAccounts outside
 * kube-system.
 */
export async function auditFlags({ dir }: ClusterLayout): Promise<ProgramFlags> {
  const policy = join(dir, "logs", "audit-policy.yaml");
  const rules = [
    { level: "None", userGroups: ["system:serviceaccounts:kube-system"] },
    { level: "Metadata", userGroups: ["system:serviceaccounts"] },
  ];
  await writeFile(
    policy,
    toYaml({ apiVersion: "audit.k8s.io/v1", kind: "Policy", omitStages: ["RequestReceived"], rules }),
  );
  return {
    "audit-policy-file": policy,
    "audit-log-path": join(dir, "logs", "audit.log"),
    "audit-log-maxsize": 500,
    "audit-log-maxbackup": 1,
  };
}

export async function adminKubeconfig({ pki, ports }: ClusterLayout): Promise<string> {
  const name = "cladding-local";
  const data = (path: string) => readFile(path, "base64");
  const cluster = {
    server: url(ports.apiServer),
    "certificate-authority-data": await data(pki.cert("cluster-ca")),
  };
  const user = {
    "client-certificate-data": await data(pki.cert("admin")),
    "client-key-data": await data(pki.key("admin")),
  };
  return toYaml({
    apiVersion: "v1",
    kind: "Config",
    "current-context": name,
    clusters: [{ name, cluster }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  });
}

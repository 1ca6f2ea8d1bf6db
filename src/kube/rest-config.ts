/** The address and credentials of an API server, and their in-cluster source. */

import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { mountedPath } from "../base/pod-root.ts";
import { MINUTE } from "../base/time.ts";

/** How to reach and authenticate to an API server, like client-go's `rest.Config`. */
export interface RestConfig {
  server: string;
  /** The name of the kubeconfig context, if the configuration is from a kubeconfig. */
  context?: string;
  tls: { ca?: string; servername?: string; rejectUnauthorized?: boolean };
  /** A kubeconfig's `proxy-url`. */
  proxyUrl?: string;
  /** The default namespace. */
  namespace: string;
  /** Returns credentials. It is called again after they expire or are rejected. */
  credentials(): Promise<Credentials>;
}

export interface Credentials {
  headers?: Record<string, string | string[]>;
  cert?: string;
  key?: string;
  expiresAt?: number;
}

export const SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";

export function bearer(token: string | undefined): Record<string, string> {
  return token ? { authorization: `Bearer ${token.trim()}` } : {};
}

/** Reads a token file. The kubelet replaces it well before the token expires, so it is read once a minute. */
export async function tokenFromFile(path: string): Promise<Credentials> {
  return { headers: bearer(await readFile(path, "utf8")), expiresAt: Date.now() + MINUTE };
}

/** Returns the config of the cluster that this pod runs in, or `undefined` outside a pod. */
export function inCluster(env = process.env, dir = mountedPath(SERVICE_ACCOUNT_DIR)): RestConfig | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  if (!host || !port) return undefined;
  return {
    server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    tls: { ca: readFileSync(`${dir}/ca.crt`, "utf8") },
    namespace: readFileSync(`${dir}/namespace`, "utf8").trim(),
    credentials: () => tokenFromFile(`${dir}/token`),
  };
}

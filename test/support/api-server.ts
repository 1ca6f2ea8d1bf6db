/** An API server with no controllers, no node and nothing of ours in it, for what comes before an install. */
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathOf } from "../../src/kube/client.ts";
import { SERVICE_ACCOUNT_DIR } from "../../src/kube/cluster.ts";
import { ServiceAccounts } from "../../src/kube/kinds.ts";
import { LOOPBACK } from "../../src/kube/network.ts";
import type { Ref } from "../../src/kube/objects.ts";
import { locateBinaries } from "../../src/local/binaries/locate.ts";
import { Kubernetes } from "../../src/local/kubernetes.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { PortBlock } from "../../src/local/ports.ts";
import { TestCluster } from "./cluster.ts";
import { attempt, CLAD, scratch } from "./commands.ts";

export async function startApiServer() {
  const files = scratch();
  const { dir } = files;
  const { signal } = new AbortController();
  mkdirSync(join(dir, "logs"));
  const block = await PortBlock.claim(dir, undefined, () => ({ dir }));
  const progress = { step: () => undefined, bytes: () => undefined };
  const binaries = await locateBinaries({ env: process.env, progress, signal });
  const pki = await ensurePki(join(dir, "pki"));
  const options = { dir, binaries, pki, ports: block.fixed, audit: false, onCrash: console.error };
  const kubernetes = new Kubernetes(options);
  (await kubernetes.startApiServer(signal)).close();
  const cluster = await TestCluster.connect({ kubeconfig: kubernetes.kubeconfig, kubectl: binaries.kubectl });

  return {
    cluster,
    files,

    /** Runs what the chart's Jobs run, with no rights but the account's. */
    async runHook(account: Ref, env: NodeJS.ProcessEnv) {
      const { status } = await cluster.kube.json<{ status: { token: string } }>({
        method: "POST",
        target: pathOf(ServiceAccounts, account, "token"),
        headers: { "content-type": "application/json" },
        body: "{}",
      });
      const mounted = {
        ...status,
        namespace: account.namespace,
        "ca.crt": readFileSync(pki.cert("cluster-ca")),
      };
      for (const [name, content] of Object.entries(mounted))
        files.file(join(account.name, SERVICE_ACCOUNT_DIR, name), content);
      const pod = {
        CLADDING_POD_ROOT: join(dir, account.name),
        KUBERNETES_SERVICE_HOST: LOOPBACK,
        KUBERNETES_SERVICE_PORT: String(block.fixed.apiServer),
      };
      return attempt([...CLAD, "prepare-cluster"], { env: { ...env, ...pod } });
    },

    async stop() {
      cluster.kube.close();
      await kubernetes.stop();
      block.close();
      files.remove();
    },
  };
}

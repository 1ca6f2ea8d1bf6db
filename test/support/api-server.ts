/**
 * Starts an API server with no controllers, no node and no Cladding, to test what happens before an install.
 */

import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Job } from "kubernetes-types/batch/v1.js";
import { sleepOrAbort } from "../../src/base/time.ts";
import { pathOf } from "../../src/kube/client.ts";
import { SERVICE_ACCOUNT_DIR } from "../../src/kube/rest-config.ts";
import { defineKind, ServiceAccounts } from "../../src/kube/kinds.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import { refOf, type Stored } from "../../src/kube/objects.ts";
import { locateBinaries } from "../../src/local/binaries/locate.ts";
import type { ProgramFlags } from "../../src/local/kubernetes-config.ts";
import { Kubernetes } from "../../src/local/kubernetes.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { PortBlock } from "../../src/local/ports.ts";
import { TestCluster } from "./cluster.ts";
import { attempt, CLAD, scratch, type CommandResult, type RunOptions } from "./commands.ts";

const Jobs = defineKind<Job>("batch/v1", "Job");

export async function startApiServer(flags?: ProgramFlags) {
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
  (await kubernetes.startApiServer(signal, flags)).close();
  const cluster = await TestCluster.connect({ kubeconfig: kubernetes.kubeconfig, kubectl: binaries.kubectl });

  /** Runs the command of one of the chart's Jobs, with only the rights of the Job's ServiceAccount. */
  async function runHook({ metadata: { namespace = "" }, spec }: Stored<Job>): Promise<CommandResult> {
    const { serviceAccountName: name = "", containers } = spec!.template.spec!;
    const { command = [], env = [] } = containers[0]!;
    const { status } = await cluster.kube.json<{ status: { token: string } }>({
      method: "POST",
      target: pathOf(ServiceAccounts, { namespace, name }, "token"),
      headers: { "content-type": "application/json" },
      body: "{}",
    });
    const mounted = { token: status.token, namespace, "ca.crt": readFileSync(pki.cert("cluster-ca")) };
    for (const [entry, content] of Object.entries(mounted))
      files.file(join(name, SERVICE_ACCOUNT_DIR, entry), content);
    const pod = {
      CLADDING_POD_ROOT: join(dir, name),
      KUBERNETES_SERVICE_HOST: LOOPBACK,
      KUBERNETES_SERVICE_PORT: String(block.fixed.apiServer),
    };
    const settings = Object.fromEntries(env.map(({ name, value }) => [name, value]));
    return attempt([...CLAD, ...command.slice(1)], { env: { ...settings, ...pod } });
  }

  function endJob(job: Stored<Job>, hasSucceeded: boolean) {
    const now = new Date().toISOString();
    const types = hasSucceeded ? ["SuccessCriteriaMet", "Complete"] : ["FailureTarget", "Failed"];
    const status = {
      startTime: now,
      conditions: types.map((type) => ({ type, status: "True" })),
      ...(hasSucceeded ? { succeeded: 1, completionTime: now } : { failed: 1 }),
    };
    return cluster.kube.patch(Jobs, refOf(job), { status }, { subresource: "status" });
  }

  return {
    cluster,
    files,

    /**
     * Runs a command, and each Job that the command creates. Returns the results of the Jobs too, by name.
     */
    async withHooks(command: string[], options?: RunOptions) {
      const hooks: Record<string, CommandResult> = {};
      const ended = attempt(command, { ...options, env: { ...cluster.env, ...options?.env } });
      for (;;) {
        const outcome = await Promise.race([ended, sleepOrAbort(100)]);
        if (outcome) return { ...outcome, hooks };
        for (const job of (await cluster.kube.list(Jobs)).items.filter(({ status }) => !status?.startTime)) {
          const { status } = (hooks[job.metadata.name] = await runHook(job));
          await endJob(job, status === 0);
        }
      }
    },

    async stop() {
      cluster.kube.close();
      await kubernetes.stop();
      block.close();
      files.remove();
    },
  };
}

/** Runs the Kubernetes control plane of the embedded cluster. */

import { appendFileSync, writeFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { UserError } from "../base/errors.ts";
import { isSuccess } from "../base/http-client.ts";
import { MINUTE, poll, SECOND, withDeadline } from "../base/time.ts";

import { KubeClient } from "../kube/client.ts";
import { loadKubeconfig } from "../kube/kubeconfig.ts";

import type { Binaries } from "./binaries/locate.ts";
import { ManagedProcess, lastLines } from "./child-process.ts";
import {
  adminKubeconfig,
  apiServerFlags,
  asArguments,
  auditFlags,
  ETCD_ENV,
  etcdFlags,
  tuningEnv,
  type ProgramFlags,
  type ClusterLayout,
} from "./kubernetes-config.ts";

export interface KubernetesOptions extends ClusterLayout {
  binaries: Binaries;
  audit: boolean;
  /** Called if a process exits before `stop` is called. */
  onCrash: (error: UserError) => void;
}

/**
 * The first three controllers reject loopback pod addresses. The last needs heartbeats, which the node does
 * not send.
 */
const UNUSED_CONTROLLERS = ["endpoints", "endpointslice", "endpointslice-mirroring", "node-lifecycle"];

/**
 * Runs etcd, the API server, the controller manager and the scheduler on loopback. Other users of the machine
 * can reach loopback too, so etcd and the API server authenticate every client.
 */
export class Kubernetes {
  readonly kubeconfig: string;
  readonly #options: KubernetesOptions;
  readonly #children: ManagedProcess[] = [];
  #stopping = false;

  constructor(options: KubernetesOptions) {
    this.#options = options;
    this.kubeconfig = join(options.dir, "kubeconfig");
  }

  /** Starts etcd and the API server, and returns an admin client once the API server is ready. */
  async startApiServer(signal: AbortSignal, flags: ProgramFlags = {}): Promise<KubeClient> {
    await writeFile(this.kubeconfig, await adminKubeconfig(this.#options), { mode: 0o600 });

    this.#start("etcd", etcdFlags(this.#options), ETCD_ENV);
    const audit = this.#options.audit ? await auditFlags(this.#options) : {};
    this.#start("kube-apiserver", { ...apiServerFlags(this.#options), ...audit, ...flags });

    const kube = KubeClient.connect(await loadKubeconfig([this.kubeconfig]));
    const isReady = () =>
      withDeadline(5 * SECOND, signal, async (signal) => {
        const response = await kube.send({ target: "/readyz", signal });
        response.body.resume();
        return isSuccess(response);
      }).catch(() => false);
    if (await poll(isReady, { timeoutMs: 2 * MINUTE, everyMs: 100, signal })) return kube;
    throw new UserError(
      `The API server was not ready after two minutes. See ${this.#logPath("kube-apiserver")}.`,
    );
  }

  /**
   * Call this after the CRDs are installed, because the garbage collector discovers new kinds only every 30
   * s.
   */
  startControllers(): void {
    const { pki } = this.#options;
    const common = {
      kubeconfig: this.kubeconfig,
      "leader-elect": false,
      "secure-port": 0,
      "kube-api-qps": 200,
      "kube-api-burst": 400,
    };
    this.#start("kube-scheduler", common);
    this.#start("kube-controller-manager", {
      ...common,
      controllers: ["*", ...UNUSED_CONTROLLERS.map((name) => `-${name}-controller`)].join(","),
      "root-ca-file": pki.cert("cluster-ca"),
      "service-account-private-key-file": pki.key("service-accounts"),
      "flex-volume-plugin-dir": join(this.#options.dir, "pods", "flex-volumes"),
    });
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    for (const child of this.#children.toReversed()) await child.stop(3 * SECOND);
  }

  #logPath(program: string): string {
    return join(this.#options.dir, "logs", `${program}.log`);
  }

  #start(program: keyof Binaries, flags: ProgramFlags, env: NodeJS.ProcessEnv = {}): void {
    const log = this.#logPath(program);
    writeFileSync(log, "");
    const child = new ManagedProcess({
      command: [this.#options.binaries[program], ...asArguments(flags)],
      // Do not inherit the environment: etcd reads ETCD_* variables as flags, and Go clients would use a
      // proxy.
      env: { PATH: process.env.PATH, ...tuningEnv(), ...env },
      onOutput: (chunk) => appendFileSync(log, chunk),
    });
    this.#children.push(child);
    void child.exited.then(async (code) => {
      if (this.#stopping) return;
      const tail = lastLines(await readFile(log, "utf8").catch(() => ""), 3);
      this.#options.onCrash(
        new UserError(`${program} ended with status ${code}. The end of ${log}:\n${tail}`),
      );
    });
  }
}

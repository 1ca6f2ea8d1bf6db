/** Runs one container of a pod as a local process. */

import { randomBytes } from "node:crypto";
import { appendFileSync } from "node:fs";
import { mkdir, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Container, ContainerState, ContainerStatus } from "kubernetes-types/core/v1.js";
import { Path } from "../../api/names.ts";
import { messageOf } from "../../base/errors.ts";
import { POD_ROOT_VARIABLE } from "../../base/pod-root.ts";
import { backoff, linkedAbortController, MINUTE, poll, SECOND, sleepOrAbort } from "../../base/time.ts";
import { timestamp } from "../../kube/conditions.ts";
import { LOOPBACK, PORT_MAP_VARIABLE, type PortMap } from "../../kube/address-resolver.ts";
import { namespaceOf } from "../../kube/objects.ts";
import { ManagedProcess } from "../child-process.ts";
import { ContainerLog } from "./container-log.ts";
import { ContainerWaitingError, type NodeContext } from "./context.ts";
import { programFor, runtimeEnv, unsetVariablesOf } from "./images.ts";
import { runProbe, runProbes } from "./probes.ts";
import { envVariablesOf, type PodScope } from "./env.ts";
import { sandboxed, sandboxTerminator } from "./sandbox.ts";
import type { Volumes } from "./volumes.ts";

/** The state that a pod's containers share. `signal` aborts when the pod starts to terminate. */
export interface PodContext extends PodScope {
  node: NodeContext;
  volumes: Volumes;
  ports: PortMap;
  onChange: () => void;
}

/** The variables that a container inherits from this process, mainly to find programs and CA certificates. */
const INHERITED_ENV = [
  "PATH",
  "LANG",
  "TZ",
  "TMPDIR",
  "NODE_EXTRA_CA_CERTS",
  "SSL_CERT_FILE",
  "SSL_CERT_DIR",
];

/** The minimum time between SIGTERM and SIGKILL, whatever the grace period is. The kubelet does the same. */
const MIN_GRACE_MS = 2 * SECOND;

/** One container, which runs as a process and restarts according to the pod's `restartPolicy`. */
export class ContainerProcess {
  readonly status: ContainerStatus;
  log = new ContainerLog();
  previousLog?: ContainerLog;
  readonly #spec: Container;
  readonly #context: PodContext;
  #process?: { child: ManagedProcess; terminate: () => void };

  constructor(spec: Container, context: PodContext) {
    this.#spec = spec;
    this.#context = context;
    const state = { waiting: { reason: "ContainerCreating" } };
    this.status = {
      name: spec.name,
      image: spec.image ?? "",
      imageID: "",
      ready: false,
      restartCount: 0,
      state,
    };
  }

  setWaiting(error: unknown): void {
    const reason = error instanceof ContainerWaitingError ? error.reason : "ContainerCreating";
    this.#updateStatus({ state: { waiting: { reason, message: messageOf(error) } } });
  }

  /** Runs and restarts the container. Resolves when it will not run again. */
  async run(): Promise<void> {
    const { pod, signal } = this.#context;
    const policy = pod.spec?.restartPolicy ?? "Always";
    for (let failures = 1; !signal.aborted; failures++) {
      const startedAt = performance.now();
      try {
        const code = await this.#runOnce();
        if (signal.aborted || policy === "Never" || (policy === "OnFailure" && code === 0)) return;
        if (performance.now() - startedAt > MINUTE) failures = 1;
        if (failures > 1)
          this.#updateStatus({
            state: { waiting: { reason: "CrashLoopBackOff", message: `exited with status ${code}` } },
          });
      } catch (error) {
        this.setWaiting(error);
      }
      await sleepOrAbort(backoff(failures, 250, 30 * SECOND), signal);
    }
  }

  /**
   * Runs the `preStop` hook and sends SIGTERM. Sends SIGKILL if the process is still running when `grace`
   * aborts.
   */
  async stop(grace: AbortSignal): Promise<void> {
    const { sleep: pause, httpGet } = this.#spec.lifecycle?.preStop ?? {};
    if (!this.#process) return;
    if (pause) await sleepOrAbort(pause.seconds * SECOND, grace);
    if (httpGet)
      await runProbe(
        { container: this.#spec, ports: this.#context.ports, signal: grace },
        { httpGet, timeoutSeconds: Infinity },
      );

    this.#process?.terminate();
    const earliest = Date.now() + MIN_GRACE_MS;
    await poll(() => !this.#process || (grace.aborted && Date.now() >= earliest), { timeoutMs: Infinity });
    this.#process?.child.signal("SIGKILL");
  }

  async #runOnce(): Promise<number> {
    const { child, messageFile } = await this.#launch();
    const alive = linkedAbortController();
    const startedAt = timestamp(new Date());
    const containerID = `process://${randomBytes(16).toString("hex")}`;
    const restartCount = this.status.restartCount + Number(this.status.containerID !== undefined);
    this.#updateStatus({ containerID, restartCount, started: true, state: { running: { startedAt } } });
    void runProbes({
      container: this.#spec,
      ports: this.#context.ports,
      log: this.#context.node.log,
      signal: alive.signal,
      setReady: (ready) => ready === this.status.ready || this.#updateStatus({ ready }),
      kill: () => child.signal("SIGKILL"),
    });

    const exitCode = await child.exited;
    const message = await readFile(messageFile, "utf8").catch(() => "");
    alive.abort();
    this.#process = undefined;
    this.log.end();
    const reason = exitCode === 0 ? "Completed" : "Error";
    const finishedAt = timestamp(new Date());
    const state: ContainerState = {
      terminated: { exitCode, reason, message: message || undefined, containerID, startedAt, finishedAt },
    };
    this.#updateStatus({ ready: false, started: false, state, lastState: state });
    return exitCode;
  }

  async #launch(): Promise<{ child: ManagedProcess; messageFile: string }> {
    const { node, pod, volumes, ports, signal } = this.#context;
    const program = await programFor(this.#spec, node);
    const bubblewrap = program.isRuntime ? node.bubblewrap : undefined;
    const root = await volumes.createRoot(this.#spec, Boolean(bubblewrap));
    const messageFile = join(root, Path.terminationMessage);
    await mkdir(dirname(messageFile), { recursive: true });
    await rm(messageFile, { force: true });
    const env = {
      ...Object.fromEntries(INHERITED_ENV.map((name) => [name, process.env[name]])),
      ...program.env,
      HOME: root,
      HOSTNAME: pod.metadata?.name,
      ...(await envVariablesOf(this.#context, this.#spec)),
      ...unsetVariablesOf(this.#spec),
      // All pods share the loopback address, so a program gets an allocated port in place of its
      // `containerPort`.
      ...(program.isRuntime && { PORT: ports[this.#spec.ports?.[0]?.containerPort ?? 0]?.toString() }),
      ...(program.isRuntime ? runtimeEnv(ports, bubblewrap ? "/" : root) : this.#componentEnv(root)),
    };
    signal.throwIfAborted();

    const log = this.#newLog();
    const file =
      namespaceOf(pod) === node.loggedNamespace && join(node.dir, "logs", `${this.#spec.name}.log`);
    const child = new ManagedProcess({
      command: bubblewrap
        ? sandboxed(bubblewrap, volumes.mountsOf(this.#spec), program.command)
        : program.command,
      env,
      cwd: root,
      onOutput: (chunk) => {
        log.write(chunk);
        if (file) appendFileSync(file, chunk);
      },
    });
    const terminate = bubblewrap ? sandboxTerminator(child) : () => child.signal("SIGTERM");
    this.#process = { child, terminate };
    return { child, messageFile };
  }

  #componentEnv(root: string): Record<string, string> {
    const { node, ports } = this.#context;
    return {
      KUBERNETES_SERVICE_HOST: LOOPBACK,
      KUBERNETES_SERVICE_PORT: String(node.ports.apiServer),
      [POD_ROOT_VARIABLE]: root,
      [PORT_MAP_VARIABLE]: JSON.stringify({ ...node.services, ...ports }),
    };
  }

  #newLog(): ContainerLog {
    if (this.status.containerID) [this.previousLog, this.log] = [this.log, new ContainerLog()];
    return this.log;
  }

  #updateStatus(change: Partial<ContainerStatus>): void {
    Object.assign(this.status, change);
    this.#context.onChange();
  }
}

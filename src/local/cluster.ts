/** Starts and stops the embedded cluster that `clad local up` runs. */

import { appendFileSync } from "node:fs";
import { chmod, mkdir, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { isReady } from "../api/function-pods.ts";
import { COMPONENTS, Label } from "../api/names.ts";
import type { IssuerSettings } from "../api/oidc-issuers.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { jsonLogger } from "../base/log.ts";
import { linkedAbortController, MINUTE, poll, whenAborted } from "../base/time.ts";
import { ensureMasterKey, ensureMetricsToken, installCrds } from "../install/bootstrap.ts";
import { deployedEnvOf } from "../install/tenancy-migration.ts";
import { grantExisting, predatesGrants } from "../install/grant-existing.ts";
import type { KubeClient } from "../kube/client.ts";
import { Leases, Pods } from "../kube/kinds.ts";
import { LOOPBACK } from "../kube/address-resolver.ts";
import { refOf } from "../kube/objects.ts";
import { locateBinaries } from "./binaries/locate.ts";
import { lastLines } from "./child-process.ts";
import {
  CONTROL_PLANE,
  LOCAL_DEFAULTS,
  localInstall,
  localNamespaces,
  servicePorts,
  type LocalInstall,
} from "./components.ts";
import { applyExample, waitForExample, EXAMPLE_PLATFORM, exampleFiles, examplePaths } from "./examples.ts";
import { Kubernetes } from "./kubernetes.ts";
import { NODE_NAME, startNode } from "./node/node.ts";
import { Python } from "./node/python.ts";
import { findBubblewrap } from "./node/sandbox.ts";
import { ensurePki } from "./pki.ts";
import { cacheDir } from "./paths.ts";
import { isFree, PortBlock } from "./ports.ts";
import type { Progress } from "./progress.ts";
import { writeShellEnv } from "./shell-env.ts";
import { canonicalDir, openState, writeState, type ClusterState, type Summary } from "./state.ts";

export interface ClusterOptions {
  dir: string;
  withExamples: boolean;
  audit: boolean;
  routerPort?: number;
  propagationNamespaces: string[];
  issuers?: IssuerSettings[];
  progress: Progress;
  /** Starts any additional servers, which run until `signal` aborts. */
  alongside: (kube: KubeClient, signal: AbortSignal) => Promise<void>;
  onReady: (summary: Summary) => void;
}

/**
 * The context of a running cluster. `defer` registers a shutdown step, and the steps run in reverse order.
 */
interface ClusterContext extends ClusterOptions {
  state: ClusterState;
  signal: AbortSignal;
  fail: (error: Error) => void;
  defer: (step: () => unknown) => void;
}

/** How often a component may restart while the cluster starts. Its permissions may not be in effect at first. */
const MAX_RESTARTS = 3;

const NO_BUBBLEWRAP =
  "bubblewrap is missing or may not run here, so functions do not see /secrets, /configs and /userfunc. " +
  "They find those folders in $SECRETS_DIR, $CONFIGS_DIR and $USERFUNC_DIR.";

/**
 * Runs an embedded cluster until `stop` aborts. All of its processes have ended when this returns or throws.
 */
export async function runCluster(options: ClusterOptions, stop: AbortSignal): Promise<void> {
  const state = await openState(options.dir);
  const dir = await canonicalDir(options.dir);
  const controller = linkedAbortController(stop);
  const shutdown: (() => unknown)[] = [];
  const { signal } = controller;
  const run: ClusterContext = {
    ...options,
    dir,
    state,
    signal,
    fail: (error) => controller.abort(error),
    defer: (step) => shutdown.push(step),
  };

  try {
    let summary: Summary | undefined = undefined;
    const block = await PortBlock.claim(dir, state.portBlock, () => ({ dir, pid: process.pid, summary }));
    run.defer(() => block.close());
    summary = await start(run, block);
    options.onReady(summary);
    await whenAborted(signal);
    signal.throwIfAborted();
  } catch (error) {
    if (!stop.aborted) throw signal.aborted ? signal.reason : error;
  } finally {
    controller.abort();
    for (const step of shutdown.reverse()) await step();
  }
}

async function start(run: ClusterContext, block: PortBlock): Promise<Summary> {
  const { dir, signal, progress } = run;
  const install = await prepare(run, block);
  const { ports } = install;
  const binaries = await locateBinaries({ env: process.env, progress, signal });

  const python = new Python(cacheDir(), progress, signal);
  const pythonCheck = (run.withExamples ? python.interpreter() : python.system()).then(
    () => undefined,
    messageOf,
  );
  const bubblewrap = await findBubblewrap(signal);

  progress.step("Starting etcd and the Kubernetes API server");
  const pki = await ensurePki(join(dir, "pki"));
  const kubernetes = new Kubernetes({ dir, binaries, pki, ports, audit: run.audit, onCrash: run.fail });
  run.defer(() => kubernetes.stop());
  const kube = await kubernetes.startApiServer(signal);
  run.defer(() => kube.close());

  progress.step("Starting Cladding");
  await Promise.all([installCrds(kube, signal), deleteStaleObjects(kube, signal)]);
  kubernetes.startControllers();
  const log = jsonLogger((line) => appendFileSync(join(dir, "logs", "node.log"), line));
  const nodeContext = {
    kube,
    log,
    dir,
    pki,
    ports,
    block,
    python,
    bubblewrap,
    services: servicePorts(ports),
    loggedNamespace: CONTROL_PLANE,
  };
  const node = await startNode(nodeContext, signal);
  run.defer(() => node.stop());
  await Promise.all(localNamespaces(install).map((object) => kube.apply(object, { signal })));
  await ensureMasterKey(kube, CONTROL_PLANE, signal);
  await ensureMetricsToken(kube, { namespace: CONTROL_PLANE }, signal);
  const granted = await grantToOlderCluster(kube, signal);
  await Promise.all(localInstall(install).map((object) => kube.apply(object, { signal })));

  const router = `http://${LOOPBACK}:${ports.router}`;
  const pythonError = await pythonCheck;
  const summary = {
    dir,
    kubeconfig: kubernetes.kubeconfig,
    kubectl: binaries.kubectl,
    router,
    storage: `http://${LOOPBACK}:${ports.storage}`,
    mcp: `http://${LOOPBACK}:${ports.mcp}/mcp`,
    env: join(dir, "env"),
    examples: (await deployExamples(run, { kube, router, hasPython: !pythonError })).map(
      (path) => router + path,
    ),
    notes: [
      ...granted,
      ...(bubblewrap ? [] : [NO_BUBBLEWRAP]),
      ...(pythonError ? [`Python functions and the Python example are not available. ${pythonError}`] : []),
    ],
  };
  await writeShellEnv(summary);
  await run.alongside(kube, signal);
  return summary;
}

/**
 * Adds the grants that a cluster created before grants existed needs, as the chart's upgrade hook does. No
 * component is running yet, so the tenants' usage is unknown.
 */
async function grantToOlderCluster(kube: KubeClient, signal: AbortSignal): Promise<string[]> {
  const installer = { kube, signal, createNamespaces: false };
  const running = await deployedEnvOf(installer, CONTROL_PLANE);
  if (!running || !predatesGrants(running)) return [];
  return grantExisting(installer, {
    controlPlane: CONTROL_PLANE,
    from: { isStatic: false, defaults: {} },
    to: { isStatic: false, defaults: LOCAL_DEFAULTS },
    wasServed: () => true,
    useOf: () => Promise.resolve({}),
    groups: { read: () => undefined },
  });
}

async function prepare(run: ClusterContext, block: PortBlock): Promise<LocalInstall> {
  const { dir, state, routerPort } = run;
  if (routerPort !== undefined && !(await isFree(routerPort))) {
    throw new UserError(
      `Port ${routerPort} is in use, or this user may not listen on it. Choose another with --port, or leave it out.`,
    );
  }
  const enrolled = [
    ...state.propagationNamespaces,
    ...run.propagationNamespaces,
    ...(run.withExamples ? [EXAMPLE_PLATFORM] : []),
  ];
  Object.assign(state, {
    portBlock: block.base,
    pid: process.pid,
    propagationNamespaces: [...new Set(enrolled)],
  });
  await writeState(dir, state);

  // The folder contains keys and Secrets, and the user may have created it with wider permissions.
  await chmod(dir, 0o700);
  for (const name of ["logs", "pods"]) {
    await rm(join(dir, name), { recursive: true, force: true });
    await mkdir(join(dir, name));
  }
  const ports = { ...block.fixed, router: routerPort ?? block.fixed.router };
  return { dir, ports, propagationNamespaces: state.propagationNamespaces, issuers: run.issuers };
}

/**
 * Deletes the pods and Leases of the previous run. Their processes are gone, and their ports may have been
 * reused.
 */
async function deleteStaleObjects(kube: KubeClient, signal: AbortSignal): Promise<void> {
  const pods = await kube.list(
    Pods,
    { fieldSelector: `spec.nodeName=${NODE_NAME}`, metadataOnly: true },
    { signal },
  );
  const leases = await kube.list(Leases, { namespace: CONTROL_PLANE }, { signal });
  await Promise.all([
    ...pods.items.map((pod) => kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 0, signal })),
    ...leases.items.map((lease) => kube.delete(Leases, refOf(lease), { signal })),
  ]);
}

/**
 * Applies the examples that this cluster has not had yet, waits until they respond, and returns all example
 * paths.
 */
async function deployExamples(
  run: ClusterContext,
  { kube, router, hasPython }: { kube: KubeClient; router: string; hasPython: boolean },
) {
  const { dir, state, signal, progress } = run;
  const wanted = run.withExamples ? await exampleFiles() : [];
  const files = wanted.filter(
    (file) => !state.examples.includes(file) && (hasPython || !file.includes("python")),
  );
  const known = await examplePaths(kube, signal);
  for (const file of files) await applyExample(kube, file, signal);
  await writeState(dir, { ...state, examples: [...state.examples, ...files] });

  await waitForComponents(kube, run);
  if (files.length > 0) progress.step("Deploying the examples");
  const paths = await examplePaths(kube, signal);
  await Promise.all(
    paths.filter((path) => !known.includes(path)).map((path) => waitForExample(router, path, signal)),
  );
  return paths;
}

async function waitForComponents(kube: KubeClient, { dir, signal }: ClusterContext): Promise<void> {
  let waitingFor: readonly string[] = COMPONENTS;
  const allReady = async () => {
    const { items } = await kube.list(Pods, { namespace: CONTROL_PLANE }, { signal });
    const ready = items.filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp);
    const crashed = items.find(
      (pod) => !isReady(pod) && (pod.status?.containerStatuses?.[0]?.restartCount ?? 0) >= MAX_RESTARTS,
    );
    if (crashed) throw await crashError(dir, crashed.metadata.labels?.[Label.component] ?? "");
    waitingFor = COMPONENTS.filter(
      (name) => !ready.some((pod) => pod.metadata.labels?.[Label.component] === name),
    );
    return waitingFor.length === 0;
  };
  if (await poll(allReady, { timeoutMs: 2 * MINUTE, everyMs: 150, signal })) return;
  throw new UserError(
    `${waitingFor.join(", ")} did not become ready within two minutes. The logs are in ${join(dir, "logs")}.`,
  );
}

async function crashError(dir: string, component: string): Promise<UserError> {
  const file = join(dir, "logs", `${component}.log`);
  const log = await readFile(file, "utf8").catch(messageOf);
  return new UserError(`${component} keeps crashing. This is the end of ${file}:\n${lastLines(log, 15)}`);
}

/** Starts embedded clusters, operates on a cluster from a test, and has the code of common test functions. */

import { isReady, stateOf } from "../../src/api/function-pods.ts";
import {
  Environments,
  FissionTenants,
  Functions,
  HttpTriggers,
  Packages,
  type Environment,
  type FissionTenant,
  type Fn,
  type HttpTrigger,
} from "../../src/api/kinds.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { currentCondition, type HasConditions } from "../../src/kube/conditions.ts";
import { Namespaces, Pods } from "../../src/kube/kinds.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { clusterRef, type Kind, type Ref } from "../../src/kube/objects.ts";
import type { Summary } from "../../src/local/state.ts";
import { attempt, CLAD, succeed, words, type RunOptions } from "./commands.ts";
import { eventually } from "./eventually.ts";
import { request } from "./load.ts";
import type { FunctionPod } from "../../src/api/function-pods.ts";
import { Label, WORKER_PREFIX } from "../../src/api/names.ts";
import { isWorker, podRefOf, recordOf, workerIdOf, workersOf } from "../../src/api/workers.ts";

/** Runs `clad local up` in the background, and returns its summary. */
export async function startLocal(
  dir: string,
  flags = "",
  { clad = CLAD, ...options }: RunOptions & { clad?: string[] } = {},
): Promise<Summary> {
  return JSON.parse(
    await succeed([...clad, ...words(`local up --detach -o json ${flags} --dir`, [dir])], options),
  ) as Summary;
}

export function stopLocal(dir: string, flags = ""): Promise<string> {
  return succeed([...CLAD, ...words(`local down ${flags} --dir`, [dir])]);
}

interface Access extends Pick<Summary, "kubeconfig" | "kubectl"> {
  /** The router's origin. If it is absent, requests go through the API server's proxy. */
  router?: string;
  nodeImage?: string;
  /** The command that runs `clad`. Default: the build of this checkout. */
  clad?: string[];
}

export const NODE_IMAGE = "ghcr.io/fission/node-env";
export const PYTHON_IMAGE = "ghcr.io/fission/python-env";

/** The options of `TestCluster.deploy`. */
export interface DeployOptions {
  env?: string;
  spec?: Partial<Fn["spec"]>;
  route?: Partial<HttpTrigger["spec"]>;
  entryPoint?: string;
}

/** A cluster with Cladding installed, which a test uses as an administrator would. */
export class TestCluster {
  readonly access: Access;
  readonly kube: KubeClient;

  private constructor(access: Access, kube: KubeClient) {
    this.access = access;
    this.kube = kube;
  }

  static async connect(access: Access): Promise<TestCluster> {
    return new TestCluster(access, KubeClient.connect(await loadKubeconfig([access.kubeconfig])));
  }

  get env(): NodeJS.ProcessEnv {
    return { KUBECONFIG: this.access.kubeconfig };
  }

  clad(line: string, ...more: string[]): Promise<string> {
    return succeed([...(this.access.clad ?? CLAD), ...words(line, more)], { env: this.env });
  }

  /** Runs `clad`, and returns its exit status and output even if it fails. */
  tryClad(line: string, ...more: string[]) {
    return attempt([...(this.access.clad ?? CLAD), ...words(line, more)], { env: this.env });
  }

  kubectl(line: string, ...more: string[]): Promise<string> {
    return succeed([this.access.kubectl, ...words(line, more)], { env: this.env });
  }

  /** Sends a request to the router. */
  call(path: string, options?: Parameters<typeof request>[2]) {
    const proxy = "/api/v1/namespaces/cladding/services/router:80/proxy";
    return request(
      this.access.router ?? ((call) => this.kube.send({ ...call, target: proxy + path })),
      path,
      options,
    );
  }

  /** Waits until the object's condition `type` has this reason, and returns the condition's message. */
  waitForReason<T extends HasConditions>(
    kind: Kind<T>,
    ref: Ref,
    reason: string,
    type = "Ready",
  ): Promise<string> {
    return eventually(async () => {
      const condition = currentCondition(await this.kube.get(kind, ref), type);
      if (condition?.reason === reason) return condition.message;
      throw new Error(`${kind.kind} ${ref.name} should be ${reason}, but is ${JSON.stringify(condition)}`);
    });
  }

  /** Creates a namespace and its FissionTenant, and waits until the tenant is onboarded. */
  async tenant(
    name: string,
    labels: Record<string, string> = {},
    spec: Partial<FissionTenant["spec"]> = {},
  ): Promise<void> {
    await this.kube.create(Namespaces, {
      metadata: { name, labels: { "fission.io/enabled": "true", ...labels } },
    });
    await this.kube.create(FissionTenants, { metadata: { name }, spec: { namespace: name, ...spec } });
    await this.waitForReason(FissionTenants, { namespace: "", name }, "Onboarded");
  }

  /** Patches a tenant's spec, and waits until its `Ready` condition has `waitForReason` for the new generation. */
  async changeTenant(name: string, spec: object, reason = "Onboarded"): Promise<string> {
    await this.kube.patch(FissionTenants, clusterRef(name), { spec });
    return this.waitForReason(FissionTenants, clusterRef(name), reason);
  }

  /** Deletes the FissionTenant, so that its pods stop using CPU. It does not wait for the offboarding. */
  async dropTenant(name: string): Promise<void> {
    await this.kube.delete(FissionTenants, clusterRef(name));
  }

  /** Waits until a request to the path returns this status or this body. */
  waitForResponse(path: string, expected: string | number, options?: Parameters<typeof request>[2]) {
    return eventually(async () => {
      const response = await this.call(path, options);
      if ([response.status, response.text].includes(expected)) return response;
      throw new Error(`${path} should return ${expected}, but returns ${response.status} ${response.text}`);
    });
  }

  /** Sets environment variables on the embedded cluster's components, and waits until they have restarted. */
  async restart(components: readonly string[], variables: Record<string, string> = {}): Promise<void> {
    const settings = Object.entries({ ...variables, RESTARTED_AT: String(Date.now()) }).map((pair) =>
      pair.join("="),
    );
    const selector = `svc in (${components.join(",")})`;
    const before = (await this.pods("cladding", selector)).map(({ metadata }) => metadata.uid);
    await this.kubectl(`set env -n cladding deployment ${components.join(" ")}`, ...settings);
    await eventually(async () => {
      const fresh = (await this.pods("cladding", selector)).filter(
        (pod) => isReady(pod) && !before.includes(pod.metadata.uid),
      );
      if (fresh.length < components.length) throw new Error(`${selector} has not restarted yet`);
    });
  }

  async environment(
    namespace: string,
    name = "node",
    spec: Partial<Environment["spec"]> = {},
  ): Promise<void> {
    const defaults = { version: 3, poolsize: 1, runtime: { image: this.access.nodeImage ?? NODE_IMAGE } };
    await this.kube.create(Environments, { metadata: { namespace, name }, spec: { ...defaults, ...spec } });
  }

  /**
   * Creates a Package, a Function and an HTTPTrigger with the same name. Returns the path once the route is
   * admitted.
   */
  async deploy(
    namespace: string,
    name: string,
    code: string,
    { env = "node", spec, route, entryPoint }: DeployOptions = {},
  ) {
    const [metadata, environment, path] = [{ namespace, name }, { name: env }, `/${namespace}/${name}`];
    const deployment = { literal: Buffer.from(code).toString("base64") };
    await this.kube.create(Packages, { metadata, spec: { environment, deployment } });
    const pkg = { packageref: { name }, functionName: entryPoint };
    await this.kube.create(Functions, { metadata, spec: { environment, package: pkg, ...spec } });
    await this.route(metadata, { relativeurl: path, ...route });
    await this.waitForReason(HttpTriggers, metadata, "RouteAdmitted");
    return path;
  }

  route(metadata: Ref, spec: Partial<HttpTrigger["spec"]>) {
    const functionref = { type: "name", name: metadata.name } as const;
    return this.kube.create(HttpTriggers, {
      metadata,
      spec: { functionref, methods: ["GET", "POST"], ...spec },
    });
  }

  /** A selector that names a function also finds its workers in packed pods. */
  async pods(namespace: string, labelSelector?: string) {
    const { items } = await this.kube.list(Pods, { namespace, labelSelector });
    if (!labelSelector?.includes(Label.functionName)) return items;
    const packed = await this.kube.list(Pods, { namespace, labelSelector: Label.shared });
    const isSelected = ({ metadata: { labels = {} } }: FunctionPod) =>
      labelSelector.split(",").every((term) => {
        const [, not, key = "", value] = /^(!?)([^=]+)(?:=(.*))?$/.exec(term) ?? [];
        return value === undefined ? key in labels === !not : labels[key] === value;
      });
    return [...items, ...packed.items.flatMap(workersOf).filter(isSelected)];
  }

  /** Adds annotations to a pod, or to the record of a worker. */
  async annotatePod(pod: FunctionPod, added: Record<string, string>): Promise<void> {
    const record =
      isWorker(pod) && recordOf((await this.kube.get(Pods, podRefOf(pod))) ?? pod, workerIdOf(pod));
    const annotations = record
      ? {
          [WORKER_PREFIX + workerIdOf(pod)]: JSON.stringify({
            ...record,
            annotations: { ...record.annotations, ...added },
          }),
        }
      : added;
    await this.kube.patch(Pods, podRefOf(pod), { metadata: { annotations } });
  }

  async servingPods(namespace: string, fn: string) {
    return (await this.pods(namespace, `functionName=${fn}`)).filter((pod) => stateOf(pod) === "serving");
  }

  /**
   * Waits until the function has serving pods, and returns them. The first response can arrive before its pod
   * is labelled with the function.
   */
  recordedPods(namespace: string, fn: string) {
    return eventually(async () => {
      const pods = await this.servingPods(namespace, fn);
      if (pods.length === 0) throw new Error(`${namespace}/${fn} has no serving pod`);
      return pods;
    });
  }

  /** Waits until an Environment has this many ready warm pods, and returns them. */
  warmPods(namespace: string, env: string, count: number) {
    return eventually(async () => {
      const pods = (await this.pods(namespace, `environmentName=${env}`)).filter(
        (pod) => stateOf(pod) === "warm",
      );
      if (pods.length === count && pods.every(isReady)) return pods;
      throw new Error(`${namespace}/${env} has ${pods.filter(isReady).length} of ${count} warm pods ready`);
    });
  }

  /** Returns a line for each container. The result changes when a pod is replaced or a container restarts. */
  async podAndContainerIds(namespace: string, labelSelector?: string): Promise<string[]> {
    return (await this.pods(namespace, labelSelector)).flatMap(({ metadata, status }) =>
      (status?.containerStatuses ?? []).map(
        (each) => `${metadata.name} ${metadata.uid} ${each.containerID} ${each.restartCount}`,
      ),
    );
  }
}

/** Returns the code of a function that responds with `body`. */
export const functionReturning = (body: string) =>
  `module.exports = async () => ({ status: 200, body: ${JSON.stringify(body)} });`;

/** A function that waits for `?ms=` milliseconds, and responds with its pod's name. */
export const SLEEPER = `module.exports = async ({ request }) => {
  console.log("started");
  await new Promise((resolve) => setTimeout(resolve, Number(request.query.ms ?? 0)));
  return { status: 200, body: process.env.HOSTNAME };
};`;

/** Like `SLEEPER`, but it drops its requests on SIGTERM, as Fission's runtimes do. */
export const ABRUPT_SLEEPER = `process.removeAllListeners("SIGTERM").on("SIGTERM", () => process.exit());\n${SLEEPER}`;

/**
 * Returns the code of a function that responds with 409 if its pod has more than `limit` requests at once.
 */
export const concurrencyLimitedFunction = (limit: number) => `let active = 0;
module.exports = async ({ request }) => {
  const crowded = ++active > ${limit};
  await new Promise((resolve) => setTimeout(resolve, Number(request.query.ms)));
  active--;
  return { status: crowded ? 409 : 200, body: process.env.HOSTNAME };
};`;

/**
 * Returns the code of a function that responds with a file of a Secret or ConfigMap, such as `ns/name/key`.
 */
export const functionReading = (path: string, root: "secrets" | "configs" = "secrets") =>
  `module.exports = async () => ({
    status: 200,
    body: require("fs").readFileSync((process.env.${root.toUpperCase()}_DIR ?? "/${root}") + "/${path}", "utf8"),
  });`;

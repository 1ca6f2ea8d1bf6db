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
  /** Without it, the router is reached through the API server's proxy. */
  router?: string;
  nodeImage?: string;
  /** The command that runs `clad`, if not this checkout's. */
  clad?: string[];
}

export const NODE_IMAGE = "ghcr.io/fission/node-env";
export const PYTHON_IMAGE = "ghcr.io/fission/python-env";

export interface Deployment {
  env?: string;
  spec?: Partial<Fn["spec"]>;
  route?: Partial<HttpTrigger["spec"]>;
  entryPoint?: string;
}

/** An install, used as its administrator would use it. */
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

  tryClad(line: string, ...more: string[]) {
    return attempt([...(this.access.clad ?? CLAD), ...words(line, more)], { env: this.env });
  }

  kubectl(line: string, ...more: string[]): Promise<string> {
    return succeed([this.access.kubectl, ...words(line, more)], { env: this.env });
  }

  call(path: string, options?: Parameters<typeof request>[2]) {
    const proxy = "/api/v1/namespaces/cladding/services/router:80/proxy";
    return request(
      this.access.router ?? ((call) => this.kube.send({ ...call, target: proxy + path })),
      path,
      options,
    );
  }

  /** Waits until one of the object's conditions has this reason, and gives its message. */
  reason<T extends HasConditions>(kind: Kind<T>, ref: Ref, reason: string, type = "Ready"): Promise<string> {
    return eventually(async () => {
      const condition = currentCondition(await this.kube.get(kind, ref), type);
      if (condition?.reason === reason) return condition.message;
      throw new Error(`${kind.kind} ${ref.name} should be ${reason}, but is ${JSON.stringify(condition)}`);
    });
  }

  async tenant(
    name: string,
    labels: Record<string, string> = {},
    spec: Partial<FissionTenant["spec"]> = {},
  ): Promise<void> {
    await this.kube.create(Namespaces, {
      metadata: { name, labels: { "fission.io/enabled": "true", ...labels } },
    });
    await this.kube.create(FissionTenants, { metadata: { name }, spec: { namespace: name, ...spec } });
    await this.reason(FissionTenants, { namespace: "", name }, "Onboarded");
  }

  /** Changes a tenant's spec, and waits until its controller has answered. */
  async changeTenant(name: string, spec: object, reason = "Onboarded"): Promise<string> {
    await this.kube.patch(FissionTenants, clusterRef(name), { spec });
    return this.reason(FissionTenants, clusterRef(name), reason);
  }

  /** Frees the machine of a tenant's pods, without waiting. */
  async dropTenant(name: string): Promise<void> {
    await this.kube.delete(FissionTenants, clusterRef(name));
  }

  /** Waits until a route gives this answer. */
  answers(path: string, expected: string | number, options?: Parameters<typeof request>[2]) {
    return eventually(async () => {
      const answer = await this.call(path, options);
      if ([answer.status, answer.text].includes(expected)) return answer;
      throw new Error(`${path} should give ${expected}, but gives ${answer.status} ${answer.text}`);
    });
  }

  /** Sets variables of the embedded cluster's components, and waits until they have restarted with them. */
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
      if (fresh.length < components.length) throw new Error(`${selector} has yet to restart`);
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

  /** A Package, a Function and a route of one name. Gives the route's path once it is served. */
  async deploy(
    namespace: string,
    name: string,
    code: string,
    { env = "node", spec, route, entryPoint }: Deployment = {},
  ) {
    const [metadata, environment, path] = [{ namespace, name }, { name: env }, `/${namespace}/${name}`];
    const deployment = { literal: Buffer.from(code).toString("base64") };
    await this.kube.create(Packages, { metadata, spec: { environment, deployment } });
    const pkg = { packageref: { name }, functionName: entryPoint };
    await this.kube.create(Functions, { metadata, spec: { environment, package: pkg, ...spec } });
    await this.route(metadata, { relativeurl: path, ...route });
    await this.reason(HttpTriggers, metadata, "RouteAdmitted");
    return path;
  }

  route(metadata: Ref, spec: Partial<HttpTrigger["spec"]>) {
    const functionref = { type: "name", name: metadata.name } as const;
    return this.kube.create(HttpTriggers, {
      metadata,
      spec: { functionref, methods: ["GET", "POST"], ...spec },
    });
  }

  async pods(namespace: string, labelSelector?: string) {
    return (await this.kube.list(Pods, { namespace, labelSelector })).items;
  }

  async servingPods(namespace: string, fn: string) {
    return (await this.pods(namespace, `functionName=${fn}`)).filter((pod) => stateOf(pod) === "serving");
  }

  /** A first call can be answered before its pod says whose it is. This waits for that, and gives the pods. */
  recordedPods(namespace: string, fn: string) {
    return eventually(async () => {
      const pods = await this.servingPods(namespace, fn);
      if (pods.length === 0) throw new Error(`${namespace}/${fn} has no serving pod`);
      return pods;
    });
  }

  /** Waits until an Environment has this many warm pods ready, and gives them. */
  warmPods(namespace: string, env: string, count: number) {
    return eventually(async () => {
      const pods = (await this.pods(namespace, `environmentName=${env}`)).filter(
        (pod) => stateOf(pod) === "warm",
      );
      if (pods.length === count && pods.every(isReady)) return pods;
      throw new Error(`${namespace}/${env} has ${pods.filter(isReady).length} of ${count} warm pods ready`);
    });
  }

  /** Changes with any new pod and any restarted container. */
  async incarnations(namespace: string, labelSelector?: string): Promise<string[]> {
    return (await this.pods(namespace, labelSelector)).flatMap(({ metadata, status }) =>
      (status?.containerStatuses ?? []).map(
        (each) => `${metadata.name} ${metadata.uid} ${each.containerID} ${each.restartCount}`,
      ),
    );
  }
}

export const answering = (body: string) =>
  `module.exports = async () => ({ status: 200, body: ${JSON.stringify(body)} });`;

/** Answers with its pod's name, after `?ms=`. */
export const SLEEPER = `module.exports = async ({ request }) => {
  console.log("started");
  await new Promise((resolve) => setTimeout(resolve, Number(request.query.ms ?? 0)));
  return { status: 200, body: process.env.HOSTNAME };
};`;

/** Like a stock runtime, it drops its requests on SIGTERM. */
export const ABRUPT_SLEEPER = `process.removeAllListeners("SIGTERM").on("SIGTERM", () => process.exit());\n${SLEEPER}`;

/** Fails any request that finds more than `limit` others in its pod. */
export const crowdLimited = (limit: number) => `let active = 0;
module.exports = async ({ request }) => {
  const crowded = ++active > ${limit};
  await new Promise((resolve) => setTimeout(resolve, Number(request.query.ms)));
  active--;
  return { status: crowded ? 409 : 200, body: process.env.HOSTNAME };
};`;

/** Answers with a file of a Secret or ConfigMap, such as `ns/name/key`. */
export const reading = (path: string, root: "secrets" | "configs" = "secrets") =>
  `module.exports = async () => ({
    status: 200,
    body: require("fs").readFileSync((process.env.${root.toUpperCase()}_DIR ?? "/${root}") + "/${path}", "utf8"),
  });`;

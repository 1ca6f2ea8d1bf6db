/** Installs Cladding or Fission on a node, and drives it through the API that both have in common. */

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { isReady } from "../../src/api/function-pods.ts";
import type { Archive, Environment, Fn } from "../../src/api/kinds.ts";
import { AUTH_SECRET, Port } from "../../src/api/names.ts";
import { isWorker } from "../../src/api/workers.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { Namespaces, Pods, Secrets } from "../../src/kube/kinds.ts";
import { isDeleting, refOf, secretValue, type Ref } from "../../src/kube/objects.ts";
import { originOf, waitForServices } from "../../test/e2e/node/services.ts";
import * as objects from "../../test/e2e/takeover/objects.ts";
import { FISSION, FISSION_VALUES, fissionCrdFlags } from "../../test/e2e/takeover/fission-install.ts";
import { upload } from "../../test/e2e/takeover/upload.ts";
import { functionReturning, TestCluster } from "../../test/support/cluster.ts";
import { succeed, words } from "../../test/support/commands.ts";
import { eventually } from "../../test/support/eventually.ts";
import { inParallel, request } from "../../test/support/load.ts";
import { apiServerCount } from "../../test/support/observe.ts";
import type { PlatformConfig, Sample } from "./types.ts";

export const TENANT = "default";
export const RESPONSE_BODY = "hello world";
export const CODE = functionReturning(RESPONSE_BODY);

const CHARTS = {
  cladding: {
    path: "charts/cladding",
    values: { repository: "", image: "localhost/cladding", imageTag: "e2e", routerServiceType: "ClusterIP" },
  },
  fission: { path: join(FISSION.dir, "chart"), values: FISSION_VALUES },
};

const WATCHES = /^apiserver_longrunning_requests\{.*verb="WATCH"/;

export class Platform {
  readonly config: PlatformConfig;
  readonly cluster: TestCluster;
  /** The public listener's origin. */
  router = "";
  #initialWatches = 0;

  private constructor(config: PlatformConfig, cluster: TestCluster) {
    this.config = config;
    this.cluster = cluster;
  }

  /** Installs the platform. The Helm release and its namespace are named after the product. */
  static async install(config: PlatformConfig): Promise<Platform> {
    const { product, values } = config;
    const kubeconfig = process.env.KUBECONFIG ?? "";
    const cluster = await TestCluster.connect({
      kubeconfig,
      kubectl: "kubectl",
      nodeImage: "localhost/node-env:e2e",
    });
    const platform = new Platform(config, cluster);
    platform.#initialWatches = await apiServerCount(cluster, WATCHES);

    if (product === "fission") await cluster.kubectl("create", ...fissionCrdFlags());
    await inParallel([product, ...(values?.additionalFissionNamespaces ?? [])], 8, (name) =>
      cluster.kube.create(Namespaces, { metadata: { name } }),
    );
    const { path, values: needed } = CHARTS[product];
    writeFileSync(`${kubeconfig}.values`, JSON.stringify({ ...needed, ...values }));
    const release = [product, path, "--namespace", product, "--values", `${kubeconfig}.values`];
    if (values?.additionalFissionNamespaces) await platform.#applySequentially(release);
    else await succeed(words("helm install --wait --timeout 20m", release));
    await waitForServices(cluster.kube, product);
    platform.router = await platform.#originOf("router");
    return platform;
  }

  /** Whether this is Cladding. Baselines are measured only on Cladding's node. */
  get isCladding(): boolean {
    return this.config.product === "cladding";
  }

  sample(measure: string, value: number, of = this.config.name): Sample {
    return { measure, of, value };
  }

  /** Returns the number of API server watches that were added since before the install. */
  async watches(): Promise<number> {
    return (await apiServerCount(this.cluster, WATCHES)) - this.#initialWatches;
  }

  controlPlanePods(selector?: string) {
    return this.cluster.pods(this.config.product, selector);
  }

  environment(poolsize: number, namespace = TENANT): Promise<void> {
    const spec = { poolsize, terminationGracePeriod: 1 };
    // Fission's webhook is ready before its Service is.
    return eventually(() => this.cluster.environment(namespace, objects.ENVIRONMENT, spec));
  }

  /** Creates the Environment with the platform's own Node.js runtime. */
  ownEnvironment(given: Partial<Environment["spec"]>, namespace = TENANT): Promise<void> {
    if (!this.isCladding && !process.env.E2E_STOCK_IMAGES)
      throw new Error("Set E2E_STOCK_IMAGES to a folder with the image of Fission's Node.js runtime.");
    const runtime = this.isCladding ? ({ name: "node" } as const) : { image: "localhost/stock-node-env:e2e" };
    const spec = { runtime, terminationGracePeriod: 1, ...given };
    return eventually(() => this.cluster.environment(namespace, objects.ENVIRONMENT, spec));
  }

  /** Creates a Package, a Function and a route with the same name. Returns the route's path. */
  async deploy(
    ref: Ref,
    spec: Partial<Fn["spec"]> = {},
    deployment: Archive = objects.literal(CODE),
  ): Promise<string> {
    const { kube } = this.cluster;
    await objects.createPackage(kube, ref, { deployment });
    await objects.createFunction(kube, ref, spec);
    await objects.createRoute(kube, ref);
    return objects.pathOf(ref);
  }

  /** Deploys and starts a function that runs in one pod under any load. */
  async deployRunning(name: string): Promise<{ path: string; pod: string }> {
    const path = await this.deploy({ namespace: TENANT, name }, { requestsPerPod: 1000, concurrency: 1 });
    await eventually(() => this.call(path));
    // The response can arrive before the pod has its label.
    const pod = await eventually(async () => {
      const [found] = await this.cluster.pods(TENANT, `functionName=${name}`);
      if (!found) throw new Error(`${name} has no pod`);
      return found;
    });
    return { path, pod: `${pod.status?.podIP}:${Port.runtime}` };
  }

  async store(content: Buffer): Promise<Archive> {
    const { origin, signer } = await this.storage();
    return upload({ origin, controlPlane: this.config.product }, signer, content);
  }

  /** Returns the storage service's origin, and the signer for the tenant's requests to it. */
  async storage() {
    const controlPlane = this.config.product;
    const secret = await this.cluster.kube.get(Secrets, { namespace: controlPlane, name: AUTH_SECRET });
    const namespace = this.isCladding ? TENANT : undefined;
    const key = deriveKey(secretValue(secret, "secret") ?? Buffer.of(), "storagesvc", namespace);
    return { origin: await this.#originOf("storagesvc"), signer: { key, namespace } };
  }

  async call(path: string, origin = this.router): Promise<void> {
    const { status, text } = await request(origin, path);
    if (text !== RESPONSE_BODY) throw new Error(`${path} answered ${status}: ${text}`);
  }

  /**
   * Waits until the pool is full and no pod is starting or terminating, and then one more second. Returns the
   * pool's pods.
   */
  async waitUntilSettled(poolsize: number) {
    const warm = await eventually(async () => {
      await sleepOrAbort(250);
      const pods = await this.cluster.pods(TENANT);
      const pool = pods.filter(({ metadata }) => metadata.labels?.managed === "true");
      if (pool.length === poolsize && pods.every((pod) => isReady(pod) && !isDeleting(pod))) return pool;
      throw new Error(
        `the pool has ${pool.filter(isReady).length} of ${poolsize} pods ready, or others are changing`,
      );
    });
    await sleepOrAbort(SECOND);
    return warm;
  }

  /** Deletes functions and their pods. Fission would otherwise keep the pods until their idle timeout. */
  async remove(names: string[]): Promise<void> {
    const { kube } = this.cluster;
    await inParallel(names, 4, async (name) => {
      await objects.deleteAll(kube, { namespace: TENANT, name });
      for (const pod of await this.cluster.pods(TENANT, `functionName=${name}`))
        if (!isWorker(pod)) await kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 1 });
    });
  }

  /** Deletes what an earlier scenario left behind. */
  async clear(): Promise<void> {
    await this.cluster.kubectl(`delete -n ${TENANT} --all httptriggers,functions,packages,environments`);
    await this.cluster.kubectl(`delete -n ${TENANT} --all deployments,pods --grace-period 1`);
    await this.waitUntilSettled(0);
  }

  /**
   * Installs the chart one object at a time. Helm sends all objects of a kind at once, and thousands of Roles
   * make a small API server time out.
   */
  async #applySequentially(release: string[]): Promise<void> {
    const input = await succeed(words("helm template --no-hooks", release));
    // Set the namespace in the context, because --namespace would reject objects that name another namespace.
    await this.cluster.kubectl(`config set-context --current --namespace ${this.config.product}`);
    await succeed(words("kubectl create --validate=false -f -"), { input });
    await this.cluster.kubectl("wait deployments --all --for condition=Available --timeout 20m");
  }

  #originOf(name: string): Promise<string> {
    return originOf(this.cluster.kube, { namespace: this.config.product, name });
  }
}

/** One platform on its node, used through what both platforms understand. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { isReady } from "../../src/api/function-pods.ts";
import type { Archive, Fn } from "../../src/api/kinds.ts";
import { AUTH_SECRET, Port } from "../../src/api/names.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { Namespaces, Pods, Secrets } from "../../src/kube/kinds.ts";
import { isDeleting, refOf, secretValue, type Ref } from "../../src/kube/objects.ts";
import { originOf, servicesAnswer } from "../../test/e2e/node/services.ts";
import * as objects from "../../test/e2e/takeover/objects.ts";
import { FISSION, FISSION_VALUES, fissionCrdFlags } from "../../test/e2e/takeover/fission-install.ts";
import { upload } from "../../test/e2e/takeover/upload.ts";
import { answering, TestCluster } from "../../test/support/cluster.ts";
import { succeed, words } from "../../test/support/commands.ts";
import { eventually } from "../../test/support/eventually.ts";
import { inParallel, request } from "../../test/support/load.ts";
import { apiServerCount } from "../../test/support/observe.ts";
import type { Entrant, Sample } from "./entrant.ts";

export const TENANT = "default";
export const ANSWER = "hello world";
export const CODE = answering(ANSWER);

const CHARTS = {
  cladding: {
    path: "charts/cladding",
    values: { repository: "", image: "localhost/cladding", imageTag: "e2e", routerServiceType: "ClusterIP" },
  },
  fission: { path: join(FISSION.dir, "chart"), values: FISSION_VALUES },
};

const WATCHES = /^apiserver_longrunning_requests\{.*verb="WATCH"/;

export class Side {
  readonly entrant: Entrant;
  readonly cluster: TestCluster;
  /** The public listener's origin. */
  router = "";
  #bareWatches = 0;

  private constructor(entrant: Entrant, cluster: TestCluster) {
    this.entrant = entrant;
    this.cluster = cluster;
  }

  /** The release and its namespace are named after the platform. */
  static async install(entrant: Entrant): Promise<Side> {
    const { platform, values } = entrant;
    const kubeconfig = process.env.KUBECONFIG ?? "";
    const cluster = await TestCluster.connect({
      kubeconfig,
      kubectl: "kubectl",
      nodeImage: "localhost/node-env:e2e",
    });
    const side = new Side(entrant, cluster);
    side.#bareWatches = await apiServerCount(cluster, WATCHES);

    if (platform === "fission") await cluster.kubectl("create", ...fissionCrdFlags());
    await inParallel([platform, ...(values?.additionalFissionNamespaces ?? [])], 8, (name) =>
      cluster.kube.create(Namespaces, { metadata: { name } }),
    );
    const { path, values: needed } = CHARTS[platform];
    writeFileSync(`${kubeconfig}.values`, JSON.stringify({ ...needed, ...values }));
    const release = [platform, path, "--namespace", platform, "--values", `${kubeconfig}.values`];
    if (values?.additionalFissionNamespaces) await side.#applyInTurn(release);
    else await succeed(words("helm install --wait --timeout 20m", release));
    await servicesAnswer(cluster.kube, platform);
    side.router = await side.#originOf("router");
    return side;
  }

  /** Baselines are measured on our node only. */
  get isOurs(): boolean {
    return this.entrant.platform === "cladding";
  }

  sample(measure: string, value: number, of = this.entrant.name): Sample {
    return { measure, of, value };
  }

  /** Beyond those that the cluster had before the install. */
  async watches(): Promise<number> {
    return (await apiServerCount(this.cluster, WATCHES)) - this.#bareWatches;
  }

  controlPlanePods(selector?: string) {
    return this.cluster.pods(this.entrant.platform, selector);
  }

  environment(poolsize: number, namespace = TENANT): Promise<void> {
    const spec = { poolsize, terminationGracePeriod: 1 };
    // Fission's webhook is ready before its Service is.
    return eventually(() => this.cluster.environment(namespace, objects.ENVIRONMENT, spec));
  }

  /** A Package, a Function and a route, all of one name. Gives the route's path. */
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

  /** One function that runs in one pod, whatever its load. */
  async deployRunning(name: string): Promise<{ path: string; pod: string }> {
    const path = await this.deploy({ namespace: TENANT, name }, { requestsPerPod: 1000, concurrency: 1 });
    await eventually(() => this.call(path));
    // Its answer can come before the label.
    const pod = await eventually(async () => {
      const [found] = await this.cluster.pods(TENANT, `functionName=${name}`);
      if (!found) throw new Error(`${name} has no pod`);
      return found;
    });
    return { path, pod: `${pod.status?.podIP}:${Port.runtime}` };
  }

  async store(content: Buffer): Promise<Archive> {
    const { origin, signer } = await this.storage();
    return upload({ origin, controlPlane: this.entrant.platform }, signer, content);
  }

  /** Where it is, and how the tenant signs for it. */
  async storage() {
    const controlPlane = this.entrant.platform;
    const secret = await this.cluster.kube.get(Secrets, { namespace: controlPlane, name: AUTH_SECRET });
    const namespace = this.isOurs ? TENANT : undefined;
    const key = deriveKey(secretValue(secret, "secret") ?? Buffer.of(), "storagesvc", namespace);
    return { origin: await this.#originOf("storagesvc"), signer: { key, namespace } };
  }

  async call(path: string, origin = this.router): Promise<void> {
    const { status, text } = await request(origin, path);
    if (text !== ANSWER) throw new Error(`${path} answered ${status}: ${text}`);
  }

  /** Waits until the pool is full, no pod is on its way in or out, and the node has had a moment's rest. */
  async settled(poolsize: number) {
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

  /** With their pods, which Fission would keep until they are idle. */
  async remove(names: string[]): Promise<void> {
    const { kube } = this.cluster;
    await inParallel(names, 4, async (name) => {
      await objects.deleteAll(kube, { namespace: TENANT, name });
      for (const pod of await this.cluster.pods(TENANT, `functionName=${name}`))
        await kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 1 });
    });
  }

  /** Of what an earlier contest has left. */
  async clear(): Promise<void> {
    await this.cluster.kubectl(`delete -n ${TENANT} --all httptriggers,functions,packages,environments`);
    await this.cluster.kubectl(`delete -n ${TENANT} --all deployments,pods --grace-period 1`);
    await this.settled(0);
  }

  /** Helm sends all objects of a kind at once, and thousands of Roles make a small API server time out. */
  async #applyInTurn(release: string[]): Promise<void> {
    const input = await succeed(words("helm template --no-hooks", release));
    // The flag would refuse the objects that name another namespace.
    await this.cluster.kubectl(`config set-context --current --namespace ${this.entrant.platform}`);
    await succeed(words("kubectl create --validate=false -f -"), { input });
    await this.cluster.kubectl("wait deployments --all --for condition=Available --timeout 20m");
  }

  #originOf(name: string): Promise<string> {
    return originOf(this.cluster.kube, { namespace: this.entrant.platform, name });
  }
}

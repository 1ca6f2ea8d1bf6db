/**
 * Creates objects with the labels, names and keys of Fission 1.26. They run Cladding's programs, because the
 * embedded cluster can run no others.
 */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { Environments, Functions } from "../../src/api/kinds.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signedPost } from "../../src/auth/sign.ts";
import { desiredBuilder } from "../../src/builds/builder-pod.ts";
import { desiredDeployment } from "../../src/executor/deployment/desired.ts";
import { desiredPool } from "../../src/executor/pool/desired.ts";
import { specializeRequest } from "../../src/executor/pod/specialize-request.ts";
import { Deployments, Pods, Secrets } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { refOf } from "../../src/kube/objects.ts";
import { CLADDING_IMAGE } from "../../src/local/node/images.ts";
import type { TestCluster } from "./cluster.ts";
import { request } from "./load.ts";
import { settings as plain } from "./pod-settings.ts";

const settings = { ...plain, fetcherImage: CLADDING_IMAGE };
const KEYS = "service-keys";

export async function inherited(cluster: TestCluster, namespace: string) {
  const { kube } = cluster;
  const secret = await kube.get(Secrets, { namespace: "cladding", name: "fission-internal-auth" });
  const master = Buffer.from(secret!.data!.secret!, "base64");
  const stringData = {
    fetcherKey: deriveKey(master, "fetcher").toString("hex"),
    builderKey: deriveKey(master, "builder").toString("hex"),
    storageKey: deriveKey(master, "storagesvc", namespace).toString("hex"),
  };
  await kube.create(Secrets, { metadata: { namespace, name: KEYS }, stringData });

  const environment = async (name: string) => (await kube.get(Environments, { namespace, name }))!;
  const planOf = async (name: string) => {
    const fn = (await kube.get(Functions, { namespace, name }))!;
    return { fn, env: await environment(fn.spec.environment.name ?? "node"), revision: "" };
  };
  const create = (name: string, { spec }: Deployment, labels = spec!.template.metadata!.labels!) => {
    const pod = JSON.stringify(spec!.template.spec).replaceAll("fission-internal-auth", KEYS);
    const template = { metadata: { labels }, spec: JSON.parse(pod) };
    return kube.create(Deployments, {
      metadata: { namespace, name, labels },
      spec: { replicas: 1, selector: { matchLabels: labels }, template },
    });
  };

  return {
    master,
    async pool(name: string) {
      const env = await environment(name);
      return create(`poolmgr-${name}-${namespace}-1`, desiredPool(env, undefined, settings));
    },

    async builder(name: string) {
      const env = await environment(name);
      const envResourceVersion = env.metadata.resourceVersion;
      const labels = { envName: name, envNamespace: namespace, envResourceVersion, owner: "buildermgr" };
      return create(
        `${name}-${envResourceVersion}`,
        desiredBuilder(env, namespace, undefined, settings),
        labels,
      );
    },

    async deployment(name: string, type: "newdeploy" | "container", podSpec = {}) {
      const { env, ...plan } = await planOf(name);
      const ours = desiredDeployment(
        type === "newdeploy" ? { ...plan, env } : plan,
        namespace,
        undefined,
        settings,
      );
      Object.assign(ours.spec!.template.spec!, podSpec);
      return create(`${type}-${name}-${namespace}-1`, ours);
    },

    /** Returns the pod. `marks` overrides the metadata that Fission would write on it. */
    async specialize(name: string, marks: { generation?: number; svcHost?: string } = {}) {
      const plan = await planOf(name);
      const pod = (await cluster.warmPods(namespace, plan.env.metadata.name, 1))[0]!;
      const { generation = plan.fn.metadata.generation, svcHost = `${pod.status!.podIP}:8888` } = marks;
      const labels = {
        managed: "false",
        functionName: name,
        functionUid: plan.fn.metadata.uid,
        "fission.io/function-generation": String(generation),
      };
      await kube.patch(Pods, refOf(pod), { metadata: { labels } });
      const call = signedPost(
        deriveKey(master, "fetcher"),
        "/specialize",
        specializeRequest(plan),
        AbortSignal.abort(),
      );
      const answer = await request(loopbackResolver({}).pod(pod, 8000)!, "/specialize", call);
      if (answer.status !== 200) throw new Error(answer.text);
      return kube.patch(Pods, refOf(pod), {
        metadata: { labels: { "fission.io/served": "true" }, annotations: { svcHost } },
      });
    },
  };
}

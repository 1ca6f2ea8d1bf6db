/** Publishes versions and changes aliases through the API server, as a GitOps tool does. */

import { FunctionAliases, Packages, type FunctionAlias } from "../../src/api/kinds.ts";
import { publish } from "../../src/api/versions/publish.ts";
import { stateOf } from "../../src/api/function-pods.ts";
import { functionReturning, type DeployOptions, type TestCluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";

/** Creates a Function with one version for each of `codes`, and an alias and a route of the same name for the first. */
export async function aliasedFunction(
  cluster: TestCluster,
  ref: { namespace: string; name: string },
  codes: string[],
  { alias, ...options }: DeployOptions & { alias?: Partial<FunctionAlias["spec"]> } = {},
) {
  const { kube } = cluster;
  const { namespace, name } = ref;
  const publishCode = async (code: string) => {
    await kube.patch(Packages, ref, { spec: { deployment: { literal: btoa(code) } } });
    return eventually(async () => {
      const result = await publish(kube, ref);
      if (result.outcome === "blocked") throw new Error(result.condition.message);
      return result.version;
    });
  };
  await cluster.deploy(namespace, name, functionReturning("live"), options);
  const versions = [];
  for (const code of codes) versions.push(await publishCode(code));
  await kube.create(FunctionAliases, {
    metadata: ref,
    spec: { functionName: name, version: `${name}-v1`, ...alias },
  });
  const path = `/${namespace}/${name}-alias`;
  const functionref = { type: "name", name, alias: name } as const;
  await cluster.route({ namespace, name: `${name}-alias` }, { relativeurl: path, functionref });
  const waitFor = (reason: string, type?: string) =>
    cluster.waitForReason(FunctionAliases, ref, reason, type);
  await waitFor("Available");

  return {
    path,
    versions,
    publishCode,
    waitFor,
    get: async () => (await kube.get(FunctionAliases, ref))!,
    /** Patches the alias's spec, and waits until `Ready` has `reason` for the new generation. */
    async change(spec: object, reason = "Available") {
      await kube.patch(FunctionAliases, ref, { spec });
      return waitFor(reason);
    },
    /** Returns the serving pods of a version. */
    async pods(sequence: number, selector = "functionName") {
      const pods = await cluster.pods(
        namespace,
        `fission.io/function-version=${name}-v${sequence},${selector}`,
      );
      return pods.filter((pod) => stateOf(pod) === "serving");
    },
  };
}

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Functions, Packages, type Archive } from "../../src/api/kinds.ts";
import { functionReturning } from "../support/cluster.ts";
import { cluster, files } from "../support/fixtures.ts";
import type { RunningServer } from "../support/program.ts";
import { loginRequiredConfig, LOGIN, pusher, REGISTRY_PROGRAM, startRegistry } from "../support/registry.ts";

const { kube } = cluster;
const namespace = "shippers";

describe.runIf(REGISTRY_PROGRAM)(
  "Packages in a real registry (needs docker-registry or REGISTRY_PROGRAM)",
  () => {
    let registry: RunningServer;
    const push = (word: string) =>
      pusher(registry.host, "shop").image(
        "v1",
        { "etc/motd": "" },
        { "app/index.js": functionReturning(word) },
      );

    async function deploy(name: string, oci: Partial<Archive["oci"]> = {}, env = "node") {
      const [metadata, environment] = [{ namespace, name }, { name: env }];
      const deployment = { oci: { image: `${registry.host}/shop:v1`, subPath: "app", ...oci } };
      await kube.create(Packages, { metadata, spec: { environment, deployment } });
      await kube.create(Functions, { metadata, spec: { environment, package: { packageref: { name } } } });
      await cluster.route(metadata, { relativeurl: `/${namespace}/${name}` });
      return `/${namespace}/${name}`;
    }

    async function refusal(name: string, oci: Partial<Archive["oci"]>, reason: string) {
      await deploy(name, oci);
      expect((await cluster.tryClad(`fn test -n ${namespace} --name ${name}`)).status).toBe(1);
      return cluster.waitForReason(Functions, { namespace, name }, reason);
    }

    beforeAll(async () => {
      registry = await startRegistry(files, loginRequiredConfig(files));
      await cluster.tenant(namespace);
      await cluster.environment(namespace, "node", { poolsize: 2 });
      const login = `--docker-username ${LOGIN.username} --docker-password ${LOGIN.password}`;
      await cluster.kubectl(
        `create secret docker-registry login -n ${namespace} --docker-server ${registry.host} ${login}`,
      );
    });
    afterAll(() => Promise.all([registry.stop(), cluster.dropTenant(namespace)]));

    test("a function runs from its pinned digest, and updates when the digest changes", async () => {
      const [first, second] = [await push("one"), await push("two")];
      const path = await deploy("pinned", { digest: first.digest, imagePullSecrets: [{ name: "login" }] });
      await cluster.waitForResponse(path, "one");
      await kube.patch(
        Packages,
        { namespace, name: "pinned" },
        { spec: { deployment: { oci: { digest: second.digest } } } },
      );
      await cluster.waitForResponse(path, "two");
    });

    test("a Function says why its image cannot be pulled", async () => {
      const using = (name: string) => ({ imagePullSecrets: [{ name }] });
      expect(await refusal("locked", using("absent"), "ImagePullDenied")).toContain(
        "Secret absent does not exist",
      );
      await refusal("reserved", using("fission-internal-auth"), "ReservedSecret");
      expect(await refusal("lost", { ...using("login"), subPath: "src" }, "ImageInvalid")).toContain(
        "no folder /src",
      );
    });

    test("the pull Secrets of the Environment and of the fetcher's ServiceAccount are used", async () => {
      await push("inherited");
      await cluster.environment(namespace, "private", { imagepullsecret: "login" });
      await cluster.waitForResponse(await deploy("by-environment", {}, "private"), "inherited");
      const patch = JSON.stringify({ imagePullSecrets: [{ name: "login" }] });
      await cluster.kubectl(`patch serviceaccount fission-fetcher -n ${namespace} -p`, patch);
      await cluster.waitForResponse(await deploy("by-account"), "inherited");
    });
  },
);

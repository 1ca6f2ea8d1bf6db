/** Tests what `clad upgrade rollback` deletes in a tenant's namespace. No controller runs. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { PROVISIONED_LABELS } from "../../src/api/rbac-rules.ts";
import { desiredBuilder } from "../../src/builds/builder-pod.ts";
import { removeFunctionPods } from "../../src/takeover/steps/rollback-cleanup.ts";
import { removePoolsAndBuilders } from "../../src/takeover/steps/rollback.ts";
import {
  desiredAutoscaler,
  desiredDeployment,
  desiredService,
} from "../../src/executor/deployment/desired.ts";
import { Autoscalers, Deployments, Namespaces, RoleBindings, Services } from "../../src/kube/kinds.ts";
import type { Kind } from "../../src/kube/objects.ts";
import { startApiServer } from "../support/api-server.ts";
import { runBy } from "../support/deployments.ts";
import { settings } from "../support/pod-settings.ts";

const namespace = "team";
const stored = (name: string) => ({ namespace, name, uid: name, resourceVersion: "1" });
const env = {
  metadata: stored("node"),
  spec: { version: 3, runtime: { image: "node-env" }, builder: { image: "node-builder" } },
};

let server: Awaited<ReturnType<typeof startApiServer>>;

const namesOf = async (kind: Kind) =>
  (await server.cluster.kube.list(kind, { namespace })).items.map(({ metadata }) => metadata.name);

beforeAll(async () => {
  server = await startApiServer();
  const { kube } = server.cluster;
  await kube.create(Namespaces, { metadata: { name: namespace } });
  await kube.create(RoleBindings, {
    metadata: { namespace, name: "ours", labels: PROVISIONED_LABELS },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "none" },
  });
  await kube.create(Deployments, desiredBuilder(env, namespace, undefined, settings));
  for (const name of ["ours", "taken"]) {
    const fn = { metadata: stored(name), spec: { environment: {}, package: {}, ...runBy("newdeploy") } };
    const desired = desiredDeployment({ fn, env, revision: "r" }, namespace, undefined, settings);
    const deployment = await kube.create(Deployments, desired);
    const tenants = name === "taken" && { metadata: { namespace, name: deployment.metadata.name } };
    await kube.create(Services, { ...desiredService(deployment), ...tenants });
    await kube.create(Autoscalers, {
      ...desiredAutoscaler(fn, deployment, { min: 1, max: 2 }),
      ...tenants,
    });
  }
});

afterAll(() => server.stop());

test("the first run deletes Cladding's builders, and keeps the functions' Deployments", async () => {
  expect(await removePoolsAndBuilders(server.cluster.kube)).toBe(1);
  expect(await namesOf(Deployments)).toEqual(["newdeploy-ours", "newdeploy-taken"]);
});

test("the second run keeps a tenant's own Service and autoscaler that have a Deployment's name", async () => {
  await removeFunctionPods(server.cluster.kube);
  expect(await namesOf(Deployments)).toEqual([]);
  for (const kind of [Services, Autoscalers]) expect(await namesOf(kind)).toEqual(["newdeploy-taken"]);
});

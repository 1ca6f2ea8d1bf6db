import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import { settings } from "../../test/support/pod-settings.ts";
import type { Stored } from "../kube/objects.ts";
import { desiredBuilder } from "./builder-pod.ts";
import {
  builderDemand,
  isDeploymentNeeded,
  podsToReplace,
  selectPod,
  type BuilderState,
} from "./builder-policy.ts";

const ref = { namespace: "team", name: "node" };
const key = Buffer.from("current key");
const envWith = (image?: string) => ({
  metadata: { ...ref, uid: "env", resourceVersion: "7" },
  spec: { version: 3, runtime: { image: "node-env" }, builder: { image } },
});
const env = envWith("node-builder");
const READY = { phase: "Running", podIP: "10.0.0.1", conditions: [{ type: "Ready", status: "True" }] };

function claddingBuilder(uid: string, of = env, withKey = key): [Stored<Deployment>, Stored<Pod>] {
  const { metadata, spec } = desiredBuilder(of, "team", undefined, settings, withKey);
  const stored = { name: uid, uid, resourceVersion: "1" };
  return [
    { metadata: { ...metadata, ...stored }, spec },
    { metadata: { ...spec!.template.metadata, ...stored }, status: READY },
  ];
}

function fissionBuilder(envResourceVersion: string): Stored<Pod> & Stored<Deployment> {
  const labels = { owner: "buildermgr", envName: "node", envNamespace: "team", envResourceVersion };
  return { metadata: { name: "fission", uid: "fission", resourceVersion: "1", labels }, status: READY };
}

const [deployment, pod] = claddingBuilder("current");
const [movedDeployment] = claddingBuilder("moved");
const [, oldImagePod] = claddingBuilder("old-image", envWith("older"));
const [, oldKeyPod] = claddingBuilder("old-key", env, Buffer.from("earlier key"));
const startingPod = { ...pod, status: { phase: "Pending" } };
const fission = fissionBuilder("7");
const retired = new Set(["current", "fission"]);

const stateWith = (changes: Partial<BuilderState>): BuilderState => ({
  ...{ env, namespace: "team", deployment, key, hasMigrationWindow: false },
  ...{ pods: [], busyPods: [], retired: new Set<string>() },
  ...changes,
});

test.each<[string, Partial<BuilderState> | undefined, string]>([
  ["the Environment does not exist", undefined, "EnvironmentNotFound"],
  ["the Environment has no builder", { env: envWith(), pods: [pod] }, "NoBuilder"],
  ["a ready pod matches the Environment", { pods: [oldImagePod, pod] }, "current"],
  ["the pod is still starting", { pods: [startingPod] }, "BuildPending"],
  ["the only pod has an earlier image", { pods: [oldImagePod] }, "BuildPending"],
  ["the only pod has an earlier key", { pods: [oldKeyPod] }, "BuildPending"],
  ["the pod is retired and idle", { pods: [pod], retired }, "BuildPending"],
  ["the pod is retired but still runs a build", { pods: [pod], retired, busyPods: [pod] }, "current"],
  ["the Deployment is rejected", { rejection: "Over quota." }, "BuilderNotReady"],
  ["the Deployment is rejected but a pod is ready", { pods: [pod], rejection: "Over quota." }, "current"],
  ["only Fission's pod is ready", { pods: [startingPod, fission], hasMigrationWindow: true }, "fission"],
  ["both pods are ready", { pods: [fission, pod], hasMigrationWindow: true }, "current"],
  ["the migration window has closed", { pods: [fission] }, "BuildPending"],
  ["Fission's pod is outdated", { pods: [fissionBuilder("6")], hasMigrationWindow: true }, "BuildPending"],
  ["Fission's pod is retired", { pods: [fission], hasMigrationWindow: true, retired }, "BuildPending"],
])("a build gets the right pod or reason when %s", (_, changes, expected) => {
  const selected = selectPod(ref, changes && stateWith(changes));
  expect(selected.isReady ? selected.pod.metadata.uid : selected.condition.reason).toBe(expected);
});

test.each<[string, Stored<Deployment>, Partial<BuilderState>, boolean]>([
  ["the desired Deployment is kept", deployment, {}, true],
  ["a Deployment in an earlier namespace is deleted", movedDeployment, {}, false],
  ["a Deployment in an earlier namespace is kept during a build", movedDeployment, { busyPods: [pod] }, true],
  ["Fission's Deployment is kept until a new pod is ready", fission, { hasMigrationWindow: true }, true],
  ["Fission's Deployment is then deleted", fission, { hasMigrationWindow: true, pods: [pod] }, false],
  ["Fission's Deployment is deleted after the migration window", fission, {}, false],
  ["Fission's Deployment is kept while its pod builds", fission, { pods: [pod], busyPods: [fission] }, true],
  ["Fission's Deployment is not kept for another pod's build", fission, { busyPods: [pod] }, false],
])("%s", (_, candidate, changes, isNeeded) => {
  expect(isDeploymentNeeded(candidate, stateWith(changes))).toBe(isNeeded);
});

test("a retired pod is replaced only when no build is running", () => {
  const pods = [pod, oldKeyPod];
  expect(podsToReplace(stateWith({ pods, retired }))).toEqual([pod]);
  expect(podsToReplace(stateWith({ pods, retired, busyPods: [oldKeyPod] }))).toEqual([]);
});

const builtIn = { spec: { version: 3, runtime: { name: "node" as const } } };

test.each([
  ["a builder image", env, false, false, "needed"],
  ["no builder", envWith(), true, true, "unneeded"],
  ["a built-in runtime and a source", builtIn, true, false, "needed"],
  ["a built-in runtime and no source", builtIn, false, true, "unneeded"],
  ["a built-in runtime and Packages that are not all known", builtIn, false, false, "unknown"],
])("the demand for the builder of an Environment with %s", (_, environment, hasSource, isSynced, demand) => {
  expect(builderDemand(environment, { hasSource, isSynced })).toBe(demand);
});

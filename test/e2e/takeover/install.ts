/** Installs Fission, with tenants that use most of its features. */

import { join } from "node:path";
import { expect } from "vitest";
import { FissionTenants, Functions, Packages, TimeTriggers, WatchTriggers } from "../../../src/api/kinds.ts";
import { AUTH_SECRET } from "../../../src/api/names.ts";
import { deriveKey } from "../../../src/auth/derive.ts";
import { SECOND, sleepOrAbort } from "../../../src/base/time.ts";
import { Secrets, Services } from "../../../src/kube/kinds.ts";
import type { Ref } from "../../../src/kube/objects.ts";
import { succeed, words } from "../../support/commands.ts";
import { runBy } from "../../support/deployments.ts";
import { eventually } from "../../support/eventually.ts";
import { request } from "../../support/load.ts";
import { cluster, files, RUNTIMES } from "../fixtures.ts";
import * as services from "../node/services.ts";
import type { LoadPlan } from "./load-plan.ts";
import * as objects from "./objects.ts";
import {
  CONTROL_PLANE,
  FISSION,
  FISSION_VALUES,
  fissionCrdFlags,
  fissionImage,
  RELEASE,
} from "./fission-install.ts";
import { upload } from "./upload.ts";

const { kube } = cluster;

export const TENANTS = ["default", "team-a", "team-b"];
const BUILDING = ["team-a", "team-b"];

/** A namespace that Fission's chart creates, and that a plain Helm upgrade would therefore delete. */
export const CHART_NAMESPACE = "fission-builder";

/** The tenants that are created after the install, so that the release's values do not list them. */
const ONBOARDED_LATER = FISSION.mode === "dynamic" ? ["team-b"] : [];

export const TICKED = { namespace: "team-a", name: "ticked" };
export const DOOMED = { namespace: "team-a", name: "doomed" };

/** A function that is never called under Fission, so its archive is first fetched from Cladding's storage. */
export const DORMANT = { namespace: "team-b", name: "dormant" };

const VALUES = {
  ...FISSION_VALUES,
  debugEnv: true,
  additionalFissionNamespaces: TENANTS.slice(1).filter((name) => !ONBOARDED_LATER.includes(name)),
  builderNamespace: CHART_NAMESPACE,
  ...(FISSION.mode === "dynamic" && { tenancy: { mode: FISSION.mode } }),
};

export const originOf = (name: string) => services.originOf(kube, { namespace: CONTROL_PLANE, name });

export const callRouter = async (path: string) => request(await originOf("router"), path);

export async function currentMaster(): Promise<Buffer> {
  const { data } = (await kube.get(Secrets, { namespace: CONTROL_PLANE, name: AUTH_SECRET }))!;
  return Buffer.from(data!.secret!, "base64");
}

export async function installFission(): Promise<void> {
  await cluster.kubectl("create", ...fissionCrdFlags());
  for (const name of [CONTROL_PLANE, ...TENANTS.slice(1)]) await cluster.kubectl(`create namespace ${name}`);
  const values = files.file("values.json", JSON.stringify(VALUES));
  const install = `install --namespace ${CONTROL_PLANE} --wait --timeout 6m ${RELEASE}`;
  await succeed([FISSION.helm, ...words(install, [join(FISSION.dir, "chart"), "--values", values])]);
  await services.waitForServices(kube, CONTROL_PLANE);

  for (const name of ONBOARDED_LATER)
    await kube.create(FissionTenants, { metadata: { name }, spec: { namespace: name } });
  for (const namespace of FISSION.mode === "dynamic" ? TENANTS : [])
    await eventually(() => cluster.kubectl(`get secret -n ${namespace} ${AUTH_SECRET}-keys`));
}

/** Uploads an archive as Fission's CLI does, with the key that all tenants share. */
async function store(code: string) {
  const signer = { key: deriveKey(await currentMaster(), "storagesvc") };
  return upload(
    { origin: await originOf("storagesvc"), controlPlane: CONTROL_PLANE },
    signer,
    await objects.zipOf(code),
  );
}

async function deployLiteral(ref: Ref, code: string, spec?: Parameters<typeof objects.createFunction>[2]) {
  await objects.createPackage(kube, ref, { deployment: objects.literal(code) });
  await objects.createFunction(kube, ref, spec);
}

async function deployStored(ref: Ref, spec?: Parameters<typeof objects.createFunction>[2]) {
  await objects.createPackage(kube, ref, { deployment: await store(objects.saying(`"${ref.name}"`)) });
  await objects.createFunction(kube, ref, { ...objects.fromZip(ref), ...spec });
}

async function deployBuilt(ref: Ref) {
  await objects.createPackage(kube, ref, { source: await objects.sourceSaying("once") });
  await eventually(async () =>
    expect((await kube.get(Packages, ref))!.status).toMatchObject({ buildstatus: "succeeded" }),
  );
  await objects.createFunction(kube, ref, objects.fromZip(ref));
}

function deployContainer(ref: Ref) {
  const script = `require("http").createServer((_, response) => response.end("boxed " + process.env.HOSTNAME)).listen(3000)`;
  const container = {
    name: ref.name,
    image: RUNTIMES.node,
    command: ["node", "-e", script],
    ports: [{ name: "http-env", containerPort: 3000 }],
  };
  const podspec = { containers: [container], terminationGracePeriodSeconds: 10 };
  const nothing = { namespace: "" };
  const spec = { ...runBy("container"), podspec, environment: nothing, package: { packageref: nothing } };
  return objects.createFunction(kube, ref, spec);
}

async function deployWithSecret(ref: Ref) {
  await kube.create(Secrets, { metadata: ref, stringData: { word: "whispered" } });
  const read = `require("fs").readFileSync("/secrets${objects.pathOf(ref)}/word", "utf8")`;
  await deployLiteral(ref, objects.saying(read), { secrets: [ref] });
}

/**
 * Creates one route in two tenants. The older route belongs to the tenant whose name sorts last, so a
 * tie-break by name would fail the test.
 */
async function createConflictingRoutes(): Promise<void> {
  for (const namespace of ["team-b", "team-a"]) {
    const ref = { namespace, name: "clash" };
    await deployLiteral(ref, objects.saying(`"${namespace}"`));
    await objects.createRoute(kube, ref, "/clash");
    // Creation timestamps have a resolution of one second.
    await sleepOrAbort(1.1 * SECOND);
  }
}

/**
 * Deploys a function that responds with its number of timer ticks, and the Services of `createWatched` for
 * which it got an ADDED event. A star marks the events that Fission delivered.
 */
async function deployTicked(): Promise<void> {
  const code = `let ticks = 0;
    const added = [];
    module.exports = async ({ request: { headers, body } }) => {
      if (headers["x-fission-timer-name"]) ticks++;
      if (headers["x-kubernetes-event-type"] === "ADDED" && body.metadata.labels?.watched)
        added.push(body.metadata.name + (headers["user-agent"]?.startsWith("Go-http-client") ? "*" : ""));
      return { status: 200, body: ticks + " [" + added + "]" };
    };`;
  await deployLiteral(TICKED, code);
  await objects.createRoute(kube, TICKED);
}

export function createWatched(name: string) {
  const metadata = { namespace: TICKED.namespace, name, labels: { watched: "true" } };
  return kube.create(Services, { metadata, spec: { clusterIP: "None" } });
}

/**
 * Creates the tenants' functions, waits until each has a pod, and returns the plan for the load generator.
 */
export async function populate(): Promise<LoadPlan> {
  for (const namespace of TENANTS) {
    const builder = BUILDING.includes(namespace) && { image: fissionImage("builder"), command: "build" };
    const spec = { poolsize: 2, terminationGracePeriod: 10, ...(builder && { builder }) };
    // The webhook's pod is ready before its Service is.
    await eventually(() => cluster.environment(namespace, objects.ENVIRONMENT, spec));
  }

  const warm: LoadPlan["warm"] = {};
  const addWarmFunction = async (path: string, says: string, deploy: (ref: Ref) => Promise<unknown>) => {
    const [, namespace = "", name = ""] = path.split("/");
    await deploy({ namespace, name });
    await objects.createRoute(kube, { namespace, name });
    warm[path] = says;
  };
  await addWarmFunction("/default/literal", "literal", (ref) =>
    deployLiteral(ref, objects.saying(`"literal"`)),
  );
  await addWarmFunction("/team-a/secret", "whispered", deployWithSecret);
  await addWarmFunction("/team-a/deployed", "deployed", (ref) => deployStored(ref, runBy("newdeploy")));
  await addWarmFunction("/team-a/boxed", "boxed", deployContainer);
  await addWarmFunction("/team-b/stored", "stored", deployStored);
  await Promise.all([createConflictingRoutes(), deployTicked()]);
  await addWarmFunction("/team-a/built", "built once", deployBuilt);

  await deployStored(DORMANT);
  await objects.createRoute(kube, DORMANT);
  await deployLiteral(DOOMED, objects.saying(`"doomed"`));
  await objects.createRoute(kube, DOOMED);

  for (const path of [...Object.keys(warm), "/clash", objects.pathOf(TICKED), objects.pathOf(DOOMED)])
    await eventually(async () => expect(await callRouter(path), path).toMatchObject({ status: 200 }));
  await eventually(async () =>
    expect((await kube.get(Functions, DOOMED))!.metadata.finalizers).toEqual(["fission.io/function-cleanup"]),
  );
  const functionref = { type: "name", name: TICKED.name } as const;
  await kube.create(TimeTriggers, { metadata: TICKED, spec: { cron: "@every 2s", functionref } });
  await kube.create(WatchTriggers, {
    metadata: TICKED,
    spec: { namespace: TICKED.namespace, type: "service", functionref },
  });
  await createWatched("before");

  warm["/clash"] = "team-b";
  return { router: `http://router.${CONTROL_PLANE}`, warm, tenants: TENANTS, building: BUILDING };
}

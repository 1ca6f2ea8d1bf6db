/**
 * Fills an install with one of everything that a restore or an upgrade could lose, and reads back its state.
 */

import {
  FissionTenants,
  Functions,
  HttpTriggers,
  Packages,
  Environments,
  ConfigMapPropagations,
  Propagations,
  TenantPropagations,
  type HttpTrigger,
} from "../../src/api/kinds.ts";
import { ignoreStatus } from "../../src/kube/client.ts";
import { Label } from "../../src/api/names.ts";
import { findCondition, type HasConditions } from "../../src/kube/conditions.ts";

import { keyOf, refOf, type Kind } from "../../src/kube/objects.ts";
import { functionReturning, type TestCluster } from "./cluster.ts";
import type { Scratch } from "./commands.ts";
import { runBy } from "./deployments.ts";
import { largeFunction } from "./member.ts";
import { asking, SECRET_MARK, secretsOn } from "./secrets.ts";

export const SOURCE = { namespace: "platform", name: "db" };
export const NAMESPACES = ["platform", "zeta", "alpha", "alpha-pods", "left", "paused"];

/** A function that responds with its Secret, whatever the name of its namespace is. */
const READER = `const { readdirSync, readFileSync } = require("fs");
const root = process.env.SECRETS_DIR ?? "/secrets";
module.exports = async () => ({ status: 200, body: readFileSync(root + "/" + readdirSync(root)[0] + "/db/password", "utf8") });`;

/** By path: the expected body, or the expected status if no function serves the path. */
export const EXPECTED_RESPONSES = {
  "/zeta/db": "first",
  "/zeta/large": "large",
  "/zeta/deployed": "first",
  "/alpha/db": "first",
  "/alpha/deployed": "first",
  "/alpha/who": "alpha",
  "/clash": "large",
  "/wide/narrow": "large",
  "/twice": "alpha",
  "/owned/x": 404,
  "/left/who": 404,
  "/paused/who": 503,
};

export async function populate(cluster: TestCluster, files: Scratch): Promise<void> {
  const { kube } = cluster;
  const { create, arrives } = secretsOn(kube);
  const [zeta, alpha] = ["zeta", "alpha"].map((namespace) => ({ namespace, name: "db" }));
  for (const name of ["zeta", "left", "paused"]) await cluster.tenant(name);
  await cluster.clad("tenant enable -n alpha --function-namespace alpha-pods --function-pods 9 --own /owned");

  await create(
    SOURCE,
    { "to.propagate.crossplane.io/0b7e3f4c-5f0e-4d3b-9a55-3f6f2f1c8e10": "zeta/db" },
    "first",
  );
  await cluster.clad("secret share -n platform db --to alpha --on-revoke Clear");
  for (const target of [zeta!, alpha!]) {
    await create(target, asking(SOURCE)).then(() => arrives(target, "first"));
    await cluster.environment(target.namespace);
  }
  // The CLI writes the namespace into every reference, as Fission's does.
  await cluster.clad(
    "fn create -n zeta --name db --env node --secret db --url /zeta/db --code",
    files.file("db.js", READER),
  );
  await cluster.clad(
    "fn create -n zeta --name large --env node --url /zeta/large --code",
    largeFunction(files, "large", 300_000),
  );
  await cluster.deploy("alpha", "db", READER, { spec: { secrets: [{ name: "db" }] } });
  for (const namespace of ["zeta", "alpha"])
    await cluster.deploy(namespace, "deployed", READER, {
      spec: { ...runBy("newdeploy"), secrets: [{ name: "db" }] },
    });
  for (const namespace of ["alpha", "left", "paused"])
    await cluster.deploy(namespace, "who", functionReturning(namespace));

  // In each conflict, the winner's name sorts last, so a restore creates it last.
  const route = async (
    namespace: string,
    name: string,
    fn: string,
    spec: Partial<HttpTrigger["spec"]>,
    reason: string,
  ) => {
    await cluster.route({ namespace, name }, { functionref: { type: "name", name: fn }, ...spec });
    await cluster.waitForReason(HttpTriggers, { namespace, name }, reason);
  };
  await route("zeta", "clash", "large", { relativeurl: "/clash" }, "RouteAdmitted");
  await route("alpha", "clash", "who", { relativeurl: "/clash" }, "RouteConflict");
  await route("zeta", "wide", "large", { prefix: "/wide" }, "RouteAdmitted");
  await route("alpha", "narrow", "who", { prefix: "/wide/narrow" }, "RouteConflict");
  await route("alpha", "twice-z", "who", { relativeurl: "/twice" }, "RouteAdmitted");
  await route("alpha", "twice-a", "db", { relativeurl: "/twice" }, "RouteConflict");
  await route("zeta", "trespass", "large", { prefix: "/owned" }, "RouteNotOwned");

  await cluster.changeTenant("paused", { suspended: true }, "Suspended");
  // The namespace keeps its label, which must not make it a tenant again.
  await cluster.kubectl("delete ftenant left");
}

/** Returns each route's body, or its status if that is not 200. */
export async function responsesOf(cluster: TestCluster): Promise<Record<string, string | number>> {
  const responses: Record<string, string | number> = {};
  for (const path of Object.keys(EXPECTED_RESPONSES)) {
    const { status, text } = await cluster.call(path);
    responses[path] = status === 200 ? text.replace(SECRET_MARK, "") : status;
  }
  return responses;
}

/**
 * Returns the spec and the `Ready` reason of every object that Cladding manages. The reason is left out in
 * the offboarded namespace, where no controller updates it. The last release lacks some of the kinds.
 */
export async function specsAndReasonsOf({ kube }: TestCluster): Promise<Record<string, unknown>> {
  const states: Record<string, unknown> = {};
  for (const kind of [
    FissionTenants,
    Environments,
    Packages,
    Functions,
    HttpTriggers,
    Propagations,
    ConfigMapPropagations,
    TenantPropagations,
  ] as Kind<HasConditions & { spec?: object }>[]) {
    for (const object of (await kube.list(kind).catch(ignoreStatus(404)))?.items ?? []) {
      // The executor creates these Packages when functions are called.
      if (object.metadata.labels?.[Label.lastLoadedOf]) continue;
      const reason =
        object.metadata.namespace === "left" ? undefined : findCondition(object, "Ready")?.reason;
      states[`${kind.kind} ${keyOf(refOf(object))}`] = { spec: object.spec, reason };
    }
  }
  return states;
}

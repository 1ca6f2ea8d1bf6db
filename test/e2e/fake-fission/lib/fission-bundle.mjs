/** The entry point of every control plane component. The first flag selects the component. */

import { argv } from "node:process";
import { exitOnSigterm } from "./process.mjs";

/** @type {Record<string, () => Promise<unknown>>} */
const COMPONENTS = {
  "--routerPort": () => import("./router.mjs"),
  "--executorPort": () => import("./executor.mjs"),
  "--builderMgr": () => import("./buildermgr.mjs"),
  "--storageServicePort": () => import("./storagesvc.mjs"),
  "--timer": () => import("./timer.mjs"),
  "--kubewatcher": () => import("./kubewatcher.mjs"),
  "--webhookPort": () => import("./webhook.mjs"),
  "--tenantController": async () => (await import("./tenants.mjs")).control(),
  "--seedTenants": async () => (await import("./tenants.mjs")).seed(),
};

const start = COMPONENTS[argv[2] ?? ""];
if (!start) throw new Error(`The first argument must be one of ${Object.keys(COMPONENTS).join(", ")}.`);
exitOnSigterm();
await start();

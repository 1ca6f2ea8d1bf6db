// One program for the whole control plane. Its first flag names the component.
import { argv } from "node:process";
import { endOnSignal } from "./process.mjs";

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
endOnSignal();
await start();

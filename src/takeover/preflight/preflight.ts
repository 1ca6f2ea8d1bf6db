/** Reads a running Fission, and reports what a takeover would do to it. It changes nothing. */

import * as kinds from "../../api/kinds.ts";
import { transformPackage } from "../../api/packages.ts";
import { RETAINED_TRIGGER_DEPLOYMENTS } from "../../api/fission-compat.ts";
import { MASTER_ENTRY } from "../../auth/derive.ts";
import { groupBy, isRecord } from "../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { DaemonSets, Deployments, Secrets } from "../../kube/kinds.ts";
import { namespaceOf, secretValue, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { ExposurePolicy } from "../../router/ingress/policy.ts";
import {
  checkArchives,
  checkEnvironment,
  checkFields,
  checkFunction,
  checkFunctionReferences,
  checkRoutes,
  storedUrls,
} from "./check-objects.ts";
import { checkSettings } from "./check-settings.ts";
import { findingIf, type PreflightFinding } from "./findings.ts";
import { migratedNamespaces, namespacesWithFission, type FissionInstall } from "../discover.ts";
import { describeObject, listAll } from "../objects.ts";
import { PersistentVolumeClaims, findObjectsToRetain, type RetainedObject } from "../steps/retain.ts";
import type { ChartValues } from "../helm/values.ts";

export interface PreflightReport {
  /** The namespaces that get a migration window. */
  tenants: string[];
  /** What the takeover will do, in sentences for the operator. */
  plan: string[];
  kept: { object: string; why: RetainedObject["why"] }[];
  findings: PreflightFinding[];
}

export async function preflight(
  kube: KubeClient,
  fission: FissionInstall,
  values: ChartValues,
): Promise<PreflightReport> {
  const { controlPlane: namespace } = fission;
  const tenants = migratedNamespaces(fission, values);
  const objects = await checkObjects(kube, fission, tenants, values);
  const deployments = await listAll(kube, Deployments, { namespace });
  const facts = {
    deployments: new Map(deployments.map((each) => [each.metadata.name, each])),
    routerDaemonSet: await kube.get(DaemonSets, { namespace, name: "router" }),
    claim: await kube.get(PersistentVolumeClaims, { namespace, name: "fission-storage-pvc" }),
    namedMasterKey: secretValue(
      await kube.get(Secrets, { namespace, name: values.masterSecret }),
      MASTER_ENTRY,
    ),
    fissionNamespaces: await namespacesWithFission(kube),
    packagesInStorage: objects.packagesInStorage,
  };
  const kept = await findObjectsToRetain(kube, fission, tenants);
  return {
    tenants,
    plan: describePlan(fission, values, { tenants, kept, running: [...facts.deployments.keys()] }),
    kept: kept.map(({ kind, object, why }) => ({ object: describeObject(kind.kind, object), why })),
    findings: [...checkSettings(fission, facts, values), ...objects.findings],
  };
}

async function checkObjects(
  kube: KubeClient,
  fission: FissionInstall,
  tenants: string[],
  values: ChartValues,
) {
  const findings: PreflightFinding[][] = [];
  const isServed = new Set(tenants);
  // The CRDs apply in every namespace. The other checks matter only in the namespaces that Cladding will
  // serve.
  const read = async <T extends KubeObject>(kind: Kind<T>, transform?: (object: Stored<T>) => Stored<T>) => {
    const objects = (await kube.list(kind, {}, { transform }).catch(ignoreStatus(404)))?.items ?? [];
    findings.push(checkFields(kind, objects));
    return objects.filter((object) => isServed.has(namespaceOf(object)));
  };

  for (const kind of [kinds.FissionTenants, kinds.TimeTriggers, kinds.CanaryConfigs] as Kind[])
    await read(kind);
  const packages = await read(kinds.Packages, transformPackage);
  const queues = await read(kinds.QueueTriggers);
  const connectors = queues.filter(({ spec }) => spec.mqtkind === "keda");
  const watches = await read(kinds.WatchTriggers);
  findings.push(
    (await read(kinds.Functions)).flatMap(checkFunction),
    (await read(kinds.Environments)).flatMap(checkEnvironment),
    watches.flatMap((each) => checkFunctionReferences(kinds.WatchTriggers.kind, each, [each.spec])),
    packages.flatMap((pkg) => checkFunctionReferences("Package", pkg, [pkg.spec.environment])),
    checkArchives(packages),
    checkRoutes(await read(kinds.HttpTriggers), exposurePolicy(values)),
    findingIf(
      connectors.length > 0,
      "keda-connectors",
      `The KEDA connectors of ${connectors.length} MessageQueueTriggers are restarted once, with a token for their function.`,
    ),
    findingIf(
      queues.length > connectors.length,
      "kafka-version",
      "Built-in Kafka triggers need brokers of version 3.5 or later. Upgrade older ones first.",
    ),
    findingIf(
      watches.length > 0 && fission.mode !== "static",
      "watches-replayed",
      "Fission's kubewatcher delivers every watched object as new whenever its FissionTenant is written, which the takeover does a few times. Make sure that the functions of KubernetesWatchTriggers can handle duplicate events.",
    ),
  );
  const packagesInStorage = packages.filter((pkg) => storedUrls(pkg).length > 0).length;
  return { findings: findings.flat(), packagesInStorage };
}

function exposurePolicy(values: ChartValues): ExposurePolicy {
  const secrets = values.at("router.expose.tlsSecrets");
  const users = Object.entries(isRecord(secrets) ? secrets : {});
  return {
    allowedAnnotations: values.list("router.expose.allowedAnnotations"),
    tlsSecrets: Object.fromEntries(users.map(([name, each]) => [name, [each].flat().map(String)])),
    // The installer grants each tenant the hosts that it already exposes, so ownership needs no check.
    requireOwnership: false,
  };
}

function describePlan(
  fission: FissionInstall,
  values: ChartValues,
  { tenants, kept, running }: { tenants: string[]; kept: RetainedObject[]; running: string[] },
): string[] {
  const byReason = groupBy(kept, ({ why }) => why);
  const countByKind = (objects: RetainedObject[] = []) =>
    [...groupBy(objects, ({ kind }) => kind.kind)]
      .map(([kind, { length }]) => `${kind} (${length})`)
      .join(", ");
  const triggerDeployments = kept.flatMap(({ kind, object }) =>
    kind === Deployments ? object.metadata.name : [],
  );
  const removed = ["webhook", "canaryconfig", "mcp", ...RETAINED_TRIGGER_DEPLOYMENTS].filter(
    (name) => running.includes(name) && !triggerDeployments.includes(name),
  );
  return [
    "Cladding's CRDs replace Fission's. Existing objects are not rewritten.",
    `Cladding's storagesvc, executor, buildermgr and router replace Fission's in that order, in ${values.mode} mode. Running function pods are adopted.`,
    `Until "clad upgrade finish" has rotated the master key, these tenants are no better isolated than now: ${tenants.join(", ") || "none"}.`,
    byReason.has("shared") && `Kept permanently: ${countByKind(byReason.get("shared"))}.`,
    byReason.has("handover") && `Kept until "clad upgrade finish": ${countByKind(byReason.get("handover"))}.`,
    triggerDeployments.length > 0 &&
      `Fission's ${triggerDeployments.join(", ")} will keep running until Cladding's triggers component takes over, which happens after the router is replaced.`,
    removed.length > 0 && `Removed: Fission's ${removed.join(", ")}.`,
    fission.hasNetworkPolicies &&
      `Fission's NetworkPolicies in ${fission.controlPlane} are ${values.hasNetworkPolicies ? "replaced by Cladding's" : "removed"}.`,
    "Each tenant is granted the routes, hosts and topics that it uses, and gets no limit on its pods, requests or archives.",
  ].flatMap((sentence) => sentence || []);
}

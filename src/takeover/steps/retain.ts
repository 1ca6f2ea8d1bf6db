/**
 * Finds and marks the objects of Fission's release that must survive the upgrade. Helm deletes every unmarked
 * object that Cladding's chart does not render.
 */

import type { PersistentVolumeClaim } from "kubernetes-types/core/v1.js";
import type { RoleBinding, Subject } from "kubernetes-types/rbac/v1.js";
import { QueueTriggers, TimeTriggers, WatchTriggers } from "../../api/kinds.ts";
import { accountName, AUTH_SECRET, Label, WORKLOADS } from "../../api/names.ts";
import { KAFKA_SECRET } from "../../api/fission-compat.ts";
import { workloadNamespacesOf } from "../../api/tenants.ts";
import { containsFields } from "../../base/data.ts";
import { createLimiter } from "../../base/limiter.ts";
import { baseAccess, dynamicAccessBesideFission } from "../../install/rbac.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import {
  AdmissionPolicies,
  AdmissionPolicyBindings,
  ClusterRoleBindings,
  ClusterRoles,
  ConfigMaps,
  defineKind,
  Deployments,
  Namespaces,
  NetworkPolicies,
  RoleBindings,
  Roles,
  Secrets,
  ServiceAccounts,
} from "../../kube/kinds.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { HELM_NAMESPACE, HELM_RELEASE, runsFission, type FissionInstall } from "../discover.ts";
import { describeObject, listAll } from "../objects.ts";

/**
 * Why an object is retained, which is stored in a label. Cladding also uses a `shared` object, so it stays.
 * `clad upgrade finish` deletes a `handover` object, and also a `triggers` object unless its Fission
 * component still has triggers.
 */
export type RetentionReason = "shared" | "handover" | "triggers";

export interface ObjectWithKind {
  kind: Kind;
  object: Stored;
}

export interface RetainedObject extends ObjectWithKind {
  why: RetentionReason;
}

export const PersistentVolumeClaims = defineKind<PersistentVolumeClaim>("v1", "PersistentVolumeClaim");

/**
 * Fission's trigger components. Each is retained while it has triggers, so that no event is missed before
 * Cladding's `triggers` component replaces it.
 */
export const TRIGGER_COMPONENTS = [
  { deployment: "timer", account: "fission-timer", kind: TimeTriggers as Kind },
  { deployment: "kubewatcher", account: "fission-kubewatcher", kind: WatchTriggers as Kind },
  { deployment: "mqtrigger-kafka", account: "fission-kafka", kind: QueueTriggers as Kind },
  { deployment: "mqtrigger-keda", account: "fission-keda", kind: QueueTriggers as Kind },
];

/** The annotations that stop Helm, Argo CD and Flux from deleting an object. */
export const KEEP_ANNOTATIONS = {
  "helm.sh/resource-policy": "keep",
  "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
  "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
  "kustomize.toolkit.fluxcd.io/prune": "disabled",
};

const COMPONENT =
  "buildermgr|canaryconfig|executor|fluentbit|kafka|keda|kubewatcher|mcp|preupgrade|router|storagesvc|tenant-controller|timer|webhook";
const COMPONENT_ACCOUNT = new RegExp(`^fission-(${COMPONENT})$`);

/** Matches the name of a role or binding of Fission's chart, without the release's name at its start. */
const ROLE_NAME = new RegExp(
  `^((${COMPONENT})(-fission-cr(-cluster)?|-dataplane)?|fission-(fetcher(-websocket)?|builder|tenant-controller))$`,
);
const TENANT_ROLE_NAME = /^fission-[a-z-]+-tenant-workload$/;

export const WORKLOAD_ACCOUNTS = WORKLOADS.map(accountName);

/** Returns the objects to retain. `tenants` are the namespaces that get a migration window. */
export async function findObjectsToRetain(
  kube: KubeClient,
  fission: FissionInstall,
  tenants: string[],
): Promise<RetainedObject[]> {
  const { controlPlane, release, listing } = fission;
  const named = async (kind: Kind, namespaces: string[], names: string[], why: RetentionReason) => {
    const retained: RetainedObject[] = [];
    for (const namespace of namespaces) {
      const objects = await Promise.all(names.map((name) => kube.get(kind, { namespace, name })));
      retained.push(...objects.flatMap((object) => (object ? { kind, object, why } : [])));
    }
    return retained;
  };

  const workloadNamespaces = workloadNamespacesOf("default", listing.placement);
  const podNamespaces = [...new Set([...tenants, ...workloadNamespaces])].filter(
    (name) => name !== controlPlane,
  );
  const triggerComponents = await triggerComponentsInUse(kube, controlPlane);
  const triggerDeployments = triggerComponents.map(({ deployment }) => deployment);
  const triggerAccounts = triggerComponents.map(({ account }) => account);
  const policy = [`${release}-fission-tenant-workload-binding`];
  const settings = ["feature-config", "runtime-podspec-patch", "builder-podspec-patch"];
  const networkPolicies = ["functionpods-allow-internal", "builderpods-allow-buildermgr"];
  const retained = await Promise.all([
    named(PersistentVolumeClaims, [controlPlane], ["fission-storage-pvc"], "shared"),
    named(Secrets, [controlPlane, ...podNamespaces], [AUTH_SECRET], "shared"),
    named(Secrets, [controlPlane], [KAFKA_SECRET], "shared"),
    named(Namespaces, [""], workloadNamespaces, "shared"),
    named(NetworkPolicies, podNamespaces, networkPolicies, "shared"),
    // A Fission container needs these if it restarts before it is replaced.
    named(ConfigMaps, [controlPlane], settings, "handover"),
    // This policy restricts Fission's right to bind roles, and that right stays until the takeover is
    // finished.
    named(AdmissionPolicies, [""], policy, "handover"),
    named(AdmissionPolicyBindings, [""], policy, "handover"),
    named(Deployments, [controlPlane], triggerDeployments, "triggers"),
    findRbacObjects(kube, fission, podNamespaces, triggerAccounts),
  ]);
  return retained.flat();
}

export async function triggerComponentsInUse(
  kube: KubeClient,
  namespace: string,
): Promise<typeof TRIGGER_COMPONENTS> {
  const inUse = [];
  for (const component of TRIGGER_COMPONENTS) {
    const isRunning = runsFission(await kube.get(Deployments, { namespace, name: component.deployment }));
    if (isRunning && (await listAll(kube, component.kind, { metadataOnly: true })).length > 0)
      inUse.push(component);
  }
  return inUse;
}

/**
 * Returns the ServiceAccount that a binding is for, if all of its subjects are ServiceAccounts of one name.
 */
export function accountOf({ subjects = [] }: Pick<RoleBinding, "subjects">) {
  const [first] = subjects;
  const isSingleAccount = subjects.every(
    ({ kind, name }) => kind === "ServiceAccount" && name === first?.name,
  );
  return isSingleAccount ? first : undefined;
}

/**
 * Finds Fission's ServiceAccounts, and the roles and bindings that its chart created. It skips those that an
 * operator has added.
 */
async function findRbacObjects(
  kube: KubeClient,
  { controlPlane, release, executor }: FissionInstall,
  podNamespaces: string[],
  triggerAccounts: string[],
): Promise<RetainedObject[]> {
  const claddingAccess = [...baseAccess(controlPlane), ...dynamicAccessBesideFission(controlPlane)];
  const claddingObjects = new Set(claddingAccess.map((each) => describeObject(each.kind, each)));
  const isFromChart = (object: Stored) => {
    const { name } = object.metadata;
    const hasChartName = [release, "fission"].some(
      (prefix) => name.startsWith(`${prefix}-`) && ROLE_NAME.test(name.slice(prefix.length + 1)),
    );
    return hasChartName || (releaseOf(object) !== undefined && releaseOf(object) === releaseOf(executor));
  };
  const reasonFor = ({ name, namespace }: Omit<Subject, "kind">): RetentionReason | undefined => {
    if (WORKLOAD_ACCOUNTS.includes(name)) return "handover";
    if (namespace !== controlPlane || !COMPONENT_ACCOUNT.test(name)) return undefined;
    return triggerAccounts.includes(name) ? "triggers" : "handover";
  };

  const retained: RetainedObject[] = [];
  const bound = new Map<string, RetentionReason>();
  for (const kind of [RoleBindings, ClusterRoleBindings] as Kind<RoleBinding>[]) {
    for (const object of await listAll(kube, kind)) {
      const account = accountOf(object);
      const why = account && isFromChart(object) ? reasonFor(account) : undefined;
      if (!why) continue;
      const { kind: roleKind, name } = object.roleRef;
      const namespace = roleKind === Roles.kind ? namespaceOf(object) : "";
      retained.push({ kind, object, why });
      bound.set(describeObject(roleKind, { metadata: { namespace, name } }), why);
    }
  }
  for (const kind of [Roles, ClusterRoles]) {
    for (const object of await listAll<KubeObject>(kube, kind, { metadataOnly: true })) {
      const why = isFromChart(object) ? bound.get(describeObject(kind.kind, object)) : undefined;
      if (why) retained.push({ kind, object, why });
      else if (kind === ClusterRoles && TENANT_ROLE_NAME.test(object.metadata.name))
        retained.push({ kind, object, why: "handover" });
    }
  }
  for (const object of await listAll(kube, ServiceAccounts, { metadataOnly: true })) {
    const isShared = podNamespaces.includes(namespaceOf(object)) && "shared";
    const why = WORKLOAD_ACCOUNTS.includes(object.metadata.name) ? isShared : reasonFor(refOf(object));
    if (why) retained.push({ kind: ServiceAccounts, object, why });
  }
  return retained.filter(({ kind, object }) => !claddingObjects.has(describeObject(kind.kind, object)));
}

/** Returns the Helm release or Argo CD application that an object belongs to. */
function releaseOf({ metadata: { annotations = {}, labels = {} } }: Stored): string | undefined {
  if (annotations[HELM_RELEASE]) return `${annotations[HELM_NAMESPACE]}/${annotations[HELM_RELEASE]}`;
  return (
    annotations["argocd.argoproj.io/tracking-id"]?.split(":")[0] ??
    labels["argocd.argoproj.io/instance"] ??
    labels["app.kubernetes.io/instance"]
  );
}

export async function markRetained(kube: KubeClient, retained: RetainedObject[]): Promise<void> {
  const mark = async ({ kind, object, why }: RetainedObject) => {
    const metadata = { labels: { [Label.kept]: why }, annotations: KEEP_ANNOTATIONS };
    if (!containsFields(object.metadata, metadata))
      await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
  };
  // The patches run in parallel, because each tenant has about forty objects and the hook has a deadline.
  const limiter = createLimiter(8);
  await Promise.all(retained.map((each) => limiter(() => mark(each))));
}

/**
 * The kinds, in a safe order for deletion: a workload before its rights, and an admission policy after the
 * right that it restricts.
 */
const RETAINED_KINDS: Kind[] = [
  ...[Deployments, RoleBindings, ClusterRoleBindings, Roles, ClusterRoles, ServiceAccounts, ConfigMaps],
  ...[AdmissionPolicyBindings, AdmissionPolicies],
  ...[NetworkPolicies, Secrets, PersistentVolumeClaims, Namespaces],
];

/** Lists the objects that are marked as retained. */
export async function listRetained(
  kube: KubeClient,
  kinds = RETAINED_KINDS,
  namespace?: string,
): Promise<RetainedObject[]> {
  const retained: RetainedObject[] = [];
  for (const kind of kinds) {
    const scope = { namespace, labelSelector: Label.kept, metadataOnly: kind === Secrets };
    for (const object of await listAll(kube, kind, scope))
      retained.push({ kind, object, why: object.metadata.labels?.[Label.kept] as RetentionReason });
  }
  return retained;
}

/**
 * Removes the marks. Claims and Namespaces hold data and keep their annotations, which the operator may have
 * set before the takeover.
 */
export async function unmarkRetained(kube: KubeClient, retained: RetainedObject[]): Promise<void> {
  const none = Object.fromEntries(Object.keys(KEEP_ANNOTATIONS).map((key) => [key, null]));
  for (const { kind, object } of retained) {
    const annotations = kind === PersistentVolumeClaims || kind === Namespaces ? {} : none;
    const metadata = { labels: { [Label.kept]: null }, annotations };
    await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
  }
}

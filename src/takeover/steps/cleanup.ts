/**
 * Cleans up at the end of a takeover. It deletes the objects that were retained only for Fission, and removes
 * the permanent ones from the Helm release.
 */

import type { RoleBinding } from "kubernetes-types/rbac/v1.js";
import { Annotation, Label } from "../../api/names.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { ClusterRoleBindings, ClusterRoles, RoleBindings, Roles, Services } from "../../kube/kinds.ts";
import { namespaceOf, refOf, selector, type Kind, type Stored } from "../../kube/objects.ts";
import { HELM_NAMESPACE, HELM_RELEASE } from "../discover.ts";
import { deleteAll, describeObject, listAll } from "../objects.ts";
import {
  accountOf,
  TRIGGER_COMPONENTS,
  triggerComponentsInUse,
  listRetained,
  WORKLOAD_ACCOUNTS,
  type ObjectWithKind,
  type RetainedObject,
} from "./retain.ts";

/**
 * Deletes the objects that only Fission needed, and returns their names. `namespaces` are the tenants'
 * namespaces and workload namespaces. Call it only when no function pod or builder that Fission created is
 * left in them.
 */
export async function removeRetainedObjects(
  kube: KubeClient,
  controlPlane: string,
  namespaces: string[],
): Promise<string[]> {
  const retained = await listRetained(kube);
  const isIdle = await unusedTriggerObjectFilter(kube, controlPlane, retained);
  const unneeded = [
    ...(await findCreatedByFission(kube, new Set(namespaces))),
    ...retained.filter((each) => each.why === "handover" || isIdle(each)),
  ];
  for (const { kind, object } of unneeded) await deleteAll(kube, kind, [object]);

  // An object in the control plane's namespace stays in the release, because the chart may render it later.
  for (const { kind, object, why } of retained)
    if (why === "shared" && namespaceOf(object) !== controlPlane) await removeFromRelease(kube, kind, object);
  return unneeded.map(({ kind, object }) => describeObject(kind.kind, object));
}

/**
 * Returns a predicate for the objects that were retained for a Fission trigger component that now has no
 * triggers.
 */
async function unusedTriggerObjectFilter(kube: KubeClient, controlPlane: string, retained: ObjectWithKind[]) {
  const inUse = await triggerComponentsInUse(kube, controlPlane);
  const idle = TRIGGER_COMPONENTS.filter((component) => !inUse.includes(component));
  const names = new Set(idle.flatMap(({ deployment, account }) => [deployment, account]));
  const needed = new Set<string>();
  const isBinding = (kind: Kind) => kind === RoleBindings || kind === ClusterRoleBindings;
  const isIdleBinding = (binding: RoleBinding) => names.has(accountOf(binding)?.name ?? "");
  for (const { kind, object } of retained)
    if (isBinding(kind) && !isIdleBinding(object as Stored<RoleBinding>))
      needed.add((object as Stored<RoleBinding>).roleRef.name);

  return ({ kind, object, why }: RetainedObject): boolean => {
    if (why !== "triggers") return false;
    if (isBinding(kind)) return isIdleBinding(object as Stored<RoleBinding>);
    if (kind === Roles || kind === ClusterRoles) return !needed.has(object.metadata.name);
    return names.has(object.metadata.name);
  };
}

/**
 * Finds the objects that Fission's components created at run time. In other namespaces, they may belong to
 * another Fission.
 */
async function findCreatedByFission(kube: KubeClient, namespaces: Set<string>): Promise<ObjectWithKind[]> {
  const find = async (kind: Kind, isUnneeded: (object: Stored) => boolean, labelSelector?: string) =>
    (await listAll(kube, kind, { labelSelector, metadataOnly: true }))
      .filter((object) => namespaces.has(namespaceOf(object)) && isUnneeded(object))
      .map((object) => ({ kind, object }));
  const isGenerated = ({ metadata }: Stored, what: string) =>
    new RegExp(`^(${WORKLOAD_ACCOUNTS.join("|")})-${what}-[a-z0-9]{6}$`).test(metadata.name);
  const isProvisioned = ({ metadata }: Stored) =>
    metadata.labels?.[Label.managedBy] === "fission-tenant-controller";
  const isBuilderService = ({ metadata: { name, labels = {} } }: Stored) =>
    name === [labels.envName, labels.envResourceVersion].join("-");

  const poolServices = selector({ [Annotation.madeBy]: "fission", [Label.executorType]: "poolmgr" });
  return [
    ...(await find(RoleBindings, (each) => isProvisioned(each) || isGenerated(each, "rolebinding"))),
    ...(await find(Roles, (each) => isGenerated(each, "role"))),
    ...(await find(Services, ({ metadata }) => metadata.name.startsWith("fn-"), poolServices)),
    ...(await find(Services, isBuilderService, selector({ [Label.owner]: "buildermgr" }))),
  ];
}

/**
 * Removes Helm's ownership from an object, so that a later release of the same name does not adopt it. The
 * annotations that prevent its deletion stay.
 */
async function removeFromRelease(kube: KubeClient, kind: Kind, object: Stored): Promise<void> {
  const isManagedByHelm = object.metadata.labels?.[Label.managedBy] === "Helm";
  const metadata = {
    labels: { [Label.kept]: null, chart: null, ...(isManagedByHelm && { [Label.managedBy]: null }) },
    annotations: { [HELM_RELEASE]: null, [HELM_NAMESPACE]: null },
  };
  await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
}

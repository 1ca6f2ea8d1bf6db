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
  EVENT_SOURCES,
  eventSourcesInUse,
  listKept,
  WORKLOAD_ACCOUNTS,
  type Found,
  type Kept,
} from "./retain.ts";

/**
 * Deletes the objects that only Fission needed, and returns their names. `namespaces` are the tenants'
 * namespaces and workload namespaces. Call it only when no function pod or builder that Fission created is
 * left in them.
 */
export async function removeLeftovers(
  kube: KubeClient,
  controlPlane: string,
  namespaces: string[],
): Promise<string[]> {
  const kept = await listKept(kube);
  const isIdle = await idleSources(kube, controlPlane, kept);
  const spent = [
    ...(await madeByFission(kube, new Set(namespaces))),
    ...kept.filter((each) => each.why === "handover" || isIdle(each)),
  ];
  for (const { kind, object } of spent) await deleteAll(kube, kind, [object]);

  // An object in the control plane's namespace stays in the release, because the chart may render it later.
  for (const { kind, object, why } of kept)
    if (why === "shared" && namespaceOf(object) !== controlPlane) await disown(kube, kind, object);
  return spent.map(({ kind, object }) => describeObject(kind.kind, object));
}

/**
 * Returns a predicate for the objects that were retained for a Fission trigger component that now has no
 * triggers.
 */
async function idleSources(kube: KubeClient, controlPlane: string, kept: Found[]) {
  const inUse = await eventSourcesInUse(kube, controlPlane);
  const idle = EVENT_SOURCES.filter((source) => !inUse.includes(source));
  const names = new Set(idle.flatMap(({ deployment, account }) => [deployment, account]));
  const needed = new Set<string>();
  const isBinding = (kind: Kind) => kind === RoleBindings || kind === ClusterRoleBindings;
  const isIdleBinding = (binding: RoleBinding) => names.has(accountOf(binding)?.name ?? "");
  for (const { kind, object } of kept)
    if (isBinding(kind) && !isIdleBinding(object as Stored<RoleBinding>))
      needed.add((object as Stored<RoleBinding>).roleRef.name);

  return ({ kind, object, why }: Kept): boolean => {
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
async function madeByFission(kube: KubeClient, namespaces: Set<string>): Promise<Found[]> {
  const find = async (kind: Kind, isSpent: (object: Stored) => boolean, labelSelector?: string) =>
    (await listAll(kube, kind, { labelSelector, metadataOnly: true }))
      .filter((object) => namespaces.has(namespaceOf(object)) && isSpent(object))
      .map((object) => ({ kind, object }));
  const isGenerated = ({ metadata }: Stored, what: string) =>
    new RegExp(`^(${WORKLOAD_ACCOUNTS.join("|")})-${what}-[a-z0-9]{6}$`).test(metadata.name);
  const isProvisioned = ({ metadata }: Stored) =>
    metadata.labels?.[Label.managedBy] === "fission-tenant-controller";
  const isOfBuilder = ({ metadata: { name, labels = {} } }: Stored) =>
    name === [labels.envName, labels.envResourceVersion].join("-");

  const ofPools = selector({ [Annotation.madeBy]: "fission", [Label.executorType]: "poolmgr" });
  return [
    ...(await find(RoleBindings, (each) => isProvisioned(each) || isGenerated(each, "rolebinding"))),
    ...(await find(Roles, (each) => isGenerated(each, "role"))),
    ...(await find(Services, ({ metadata }) => metadata.name.startsWith("fn-"), ofPools)),
    ...(await find(Services, isOfBuilder, selector({ [Label.owner]: "buildermgr" }))),
  ];
}

/**
 * Removes Helm's ownership from an object, so that a later release of the same name does not adopt it. The
 * annotations that prevent its deletion stay.
 */
async function disown(kube: KubeClient, kind: Kind, object: Stored): Promise<void> {
  const isHelms = object.metadata.labels?.[Label.managedBy] === "Helm";
  const metadata = {
    labels: { [Label.kept]: null, chart: null, ...(isHelms && { [Label.managedBy]: null }) },
    annotations: { [HELM_RELEASE]: null, [HELM_NAMESPACE]: null },
  };
  await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
}

/**
 * Decides which objects in a cluster belong to a spec directory. Only the namespaces of the specs are
 * searched.
 */

import { realpath } from "node:fs/promises";
import { Environments, FunctionAliases } from "../../api/kinds.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { repositoryLocation } from "./git.ts";
import { SPEC_KINDS, titleOf, type DeploymentConfig, type SpecObject, type Specs } from "./model.ts";
import { SPEC_OWNER } from "../versions/managers.ts";

/** The annotations that record which spec directory owns an object. */
export const OwnerAnnotation = {
  ...SPEC_OWNER,
  /** A hash of the location from which the application was first applied. */
  origin: "cladding.dev/spec-origin",
} as const;

export interface ClusterObject {
  kind: Kind<SpecObject>;
  object: Stored<SpecObject>;
}

export function namespacesOf({ entries }: Specs): string[] {
  return [...new Set(entries.map(({ object }) => namespaceOf(object)))].sort();
}

/** Lists the objects of all SPEC_KINDS, in that order. A namespace of `undefined` means all namespaces. */
export async function findObjects(
  kube: KubeClient,
  namespaces: (string | undefined)[],
): Promise<ClusterObject[]> {
  const lists = SPEC_KINDS.flatMap((kind) =>
    namespaces.map(async (namespace) =>
      (await listKind(kube, kind, namespace)).map((object) => ({ kind, object })),
    ),
  );
  return (await Promise.all(lists)).flat();
}

async function listKind(kube: KubeClient, kind: Kind<SpecObject>, namespace: string | undefined) {
  const listing = kube.list(kind, { namespace });
  // Specs without aliases also work with a Role, or on a cluster, that does not know that kind.
  return (await (kind === FunctionAliases ? listing.catch(ignoreStatus(403, 404)) : listing))?.items ?? [];
}

export function ownerAnnotation({ metadata }: KubeObject, key: keyof typeof OwnerAnnotation): string {
  return metadata?.annotations?.[OwnerAnnotation[key]] ?? "";
}

/**
 * Returns whether the object has this DeploymentConfig's uid and name. The name is compared too, because
 * people often start an application by copying another one with its uid.
 */
export function hasOwnerAnnotations({ name, uid }: DeploymentConfig, object: KubeObject): boolean {
  return ownerAnnotation(object, "uid") === uid && ownerAnnotation(object, "name") === name;
}

export interface Ownership {
  /** The origin annotation for new objects. */
  origin: string;
  /** Returns whether the object came from these specs, and not from a copy with the same name and uid. */
  isOwn(object: KubeObject): boolean;
}

/**
 * Works out which objects these specs own. Two folders with the same DeploymentConfig are checkouts of one
 * application if they are the same folder of the same repository, or if they have an object in common. A
 * common Environment counts only when there are no other objects, because a copied application keeps its
 * Environments.
 */
export async function ownershipOf(specs: Specs, found: ClusterObject[]): Promise<Ownership> {
  const annotated = found.filter(({ object }) => hasOwnerAnnotations(specs.deployment, object));
  const hasOthers = [...specs.entries, ...annotated].some(({ kind }) => kind !== Environments);
  const titles = new Set(
    specs.entries.filter(({ kind }) => !hasOthers || kind !== Environments).map(titleOf),
  );
  const existingOrigins = annotated.flatMap(
    (each) => (titles.has(titleOf(each)) && ownerAnnotation(each.object, "origin")) || [],
  );
  // The path alone is not enough: CI may check out every repository to the same path, or one repository to a
  // new path each time.
  const localOrigin = hashObject((await repositoryLocation(specs.dir)) ?? (await realpath(specs.dir)));
  const origins = new Set(["", localOrigin, ...existingOrigins]);
  return {
    origin: existingOrigins[0] ?? localOrigin,
    isOwn: (object) =>
      hasOwnerAnnotations(specs.deployment, object) && origins.has(ownerAnnotation(object, "origin")),
  };
}

/**
 * Adds the origin annotation to objects that Fission applied. Until then, any copy of the specs counts as
 * their owner. This is a separate patch, so that the spec does not change. Environments are skipped, because
 * their annotations are copied to their pods.
 */
export async function setMissingOrigins(
  kube: KubeClient,
  objects: ClusterObject[],
  origin: string,
): Promise<void> {
  for (const { kind, object } of objects) {
    if (kind === Environments || ownerAnnotation(object, "origin")) continue;
    const metadata = { uid: object.metadata.uid, annotations: { [OwnerAnnotation.origin]: origin } };
    await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
  }
}

export function describeOwner(object: KubeObject): string {
  const uid = ownerAnnotation(object, "uid");
  return uid ? `the specs of "${ownerAnnotation(object, "name")}" (uid ${uid})` : "no specs";
}

/** Which objects in a cluster are a spec directory's. Only its own namespaces are ever looked at. */
import { realpath } from "node:fs/promises";
import { Environments } from "../../api/kinds.ts";
import { fingerprint } from "../../base/data.ts";
import type { KubeClient } from "../../kube/client.ts";
import { namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { SPEC_KINDS, titleOf, type Deployment, type SpecObject, type Specs } from "./model.ts";

export const Mark = {
  name: "fission-name",
  uid: "fission-uid",
  /** A digest of the folder that the application was first applied from. */
  origin: "cladding.dev/spec-origin",
} as const;

export interface Found {
  kind: Kind<SpecObject>;
  object: Stored<SpecObject>;
}

export function namespacesOf({ entries }: Specs): string[] {
  return [...new Set(entries.map(({ object }) => namespaceOf(object)))].sort();
}

/** In the order of SPEC_KINDS. `undefined` stands for every namespace. */
export async function findObjects(kube: KubeClient, namespaces: (string | undefined)[]): Promise<Found[]> {
  const lists = SPEC_KINDS.flatMap((kind) =>
    namespaces.map(async (namespace) =>
      (await kube.list(kind, { namespace })).items.map((object) => ({ kind, object })),
    ),
  );
  return (await Promise.all(lists)).flat();
}

export function markOf({ metadata }: KubeObject, mark: keyof typeof Mark): string {
  return metadata?.annotations?.[Mark[mark]] ?? "";
}

/** The name counts too, because people start an application by copying another, uid and all. */
export function isMarkedFor({ name, uid }: Deployment, object: KubeObject): boolean {
  return markOf(object, "uid") === uid && markOf(object, "name") === name;
}

export interface Ownership {
  /** To mark new objects with. */
  origin: string;
  /** Whether it came from these very specs, and not from a copy that has the same name and uid. */
  isOwn(object: KubeObject): boolean;
}

/**
 * Two folders with one DeploymentConfig are two checkouts of one application if they have an object in common, and two
 * applications if not. Environments prove nothing, since copies keep those too.
 */
export async function ownershipOf(specs: Specs, found: Found[]): Promise<Ownership> {
  const telling = specs.entries.filter(({ kind }) => kind !== Environments);
  const titles = new Set((telling.length > 0 ? telling : specs.entries).map(titleOf));
  const inherited = found
    .filter((each) => titles.has(titleOf(each)) && isMarkedFor(specs.deployment, each.object))
    .flatMap(({ object }) => markOf(object, "origin") || []);
  const here = fingerprint(await realpath(specs.dir));
  const origins = new Set(["", here, ...inherited]);
  return {
    origin: inherited[0] ?? here,
    isOwn: (object) => isMarkedFor(specs.deployment, object) && origins.has(markOf(object, "origin")),
  };
}

export function ownerOf(object: KubeObject): string {
  const uid = markOf(object, "uid");
  return uid ? `the specs of "${markOf(object, "name")}" (uid ${uid})` : "no specs";
}

/** Which objects in a cluster are a spec directory's. Only its own namespaces are ever looked at. */
import { realpath } from "node:fs/promises";
import { Environments } from "../../api/kinds.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { placeInRepository } from "./git.ts";
import { SPEC_KINDS, titleOf, type Deployment, type SpecObject, type Specs } from "./model.ts";

export const Mark = {
  name: "fission-name",
  uid: "fission-uid",
  /** A digest of the place that the application was first applied from. */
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
 * Two folders with one DeploymentConfig are two checkouts of one application if they are the same folder of one
 * repository or have an object in common. Environments prove nothing beside other objects, since copies keep those too.
 */
export async function ownershipOf(specs: Specs, found: Found[]): Promise<Ownership> {
  const marked = found.filter(({ object }) => isMarkedFor(specs.deployment, object));
  const hasOthers = [...specs.entries, ...marked].some(({ kind }) => kind !== Environments);
  const titles = new Set(
    specs.entries.filter(({ kind }) => !hasOthers || kind !== Environments).map(titleOf),
  );
  const inherited = marked.flatMap(
    (each) => (titles.has(titleOf(each)) && markOf(each.object, "origin")) || [],
  );
  // A path alone would not do: CI checks every repository out to the same one, or one to a new path each time.
  const here = hashObject((await placeInRepository(specs.dir)) ?? (await realpath(specs.dir)));
  const origins = new Set(["", here, ...inherited]);
  return {
    origin: inherited[0] ?? here,
    isOwn: (object) => isMarkedFor(specs.deployment, object) && origins.has(markOf(object, "origin")),
  };
}

/**
 * Gives an origin to what Fission has applied, which until then any copy of the specs takes for its own. It is a write
 * by itself so that the spec stays as it is. An Environment gets none, since its annotations are its pods' too.
 */
export async function claim(kube: KubeClient, objects: Found[], origin: string): Promise<void> {
  for (const { kind, object } of objects) {
    if (kind === Environments || markOf(object, "origin")) continue;
    const metadata = { uid: object.metadata.uid, annotations: { [Mark.origin]: origin } };
    await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404));
  }
}

export function ownerOf(object: KubeObject): string {
  const uid = markOf(object, "uid");
  return uid ? `the specs of "${markOf(object, "name")}" (uid ${uid})` : "no specs";
}

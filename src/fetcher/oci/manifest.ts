/** Reads an OCI image's manifest or index to find its layers. */

import { isRecord, parseJson, sha256 } from "../../base/data.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { Failure } from "../errors.ts";
import { isDigest } from "./reference.ts";
import type { Repository } from "./registry.ts";

export interface Descriptor {
  digest: string;
  size: number;
  platform?: { os?: unknown; architecture?: unknown };
}

const MANIFEST_TYPES = [
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.docker.distribution.manifest.v2+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
].join(", ");

const LARGEST_MANIFEST = 4 * MIB;
const DEEPEST_INDEX = 3;

export const ARCHITECTURE = { x64: "amd64", ppc64: "ppc64le" }[process.arch as string] ?? process.arch;

/**
 * Returns the layers of the image for this platform, lowest first. A manifest requested by digest is
 * verified.
 */
export async function layersOf(repository: Repository, version: string, depth = 0): Promise<Descriptor[]> {
  const bytes = await readLimited(
    await repository.get(`manifests/${version}`, MANIFEST_TYPES),
    LARGEST_MANIFEST,
  );
  if (isDigest(version)) verify(version, sha256(bytes));
  const manifest = parseJson(bytes);
  const { layers, manifests } = isRecord(manifest) ? manifest : {};
  if (areDescriptors(layers)) return layers;
  if (!areDescriptors(manifests) || depth === DEEPEST_INDEX)
    throw new Error("its manifest is neither OCI's nor Docker's second version, with SHA-256 digests");
  return layersOf(repository, choose(manifests).digest, depth + 1);
}

export function verify(digest: string, sum: string): void {
  if (digest === `sha256:${sum}`) return;
  const message = `For ${digest}, the registry has sent content with the digest sha256:${sum}. Push it again.`;
  throw new Failure(502, "ChecksumMismatch", message);
}

/**
 * Picks the image for this platform. An index's only image is used on any platform, since most code is
 * portable.
 */
function choose(manifests: Descriptor[]): Descriptor {
  // Attestations are listed as images for the platform `unknown`.
  const images = manifests.filter(({ platform }) => platform?.os !== "unknown");
  const chosen =
    images.find(({ platform }) => platform?.os === "linux" && platform.architecture === ARCHITECTURE) ??
    images.find(({ platform }) => !platform || images.length === 1);
  if (chosen) return chosen;
  throw new Error(`it has no variant for linux/${ARCHITECTURE}`);
}

function areDescriptors(value: unknown): value is Descriptor[] {
  const isDescriptor = (each: unknown) =>
    isRecord(each) && isDigest(String(each.digest)) && typeof each.size === "number" && each.size >= 0;
  return Array.isArray(value) && value.every(isDescriptor);
}

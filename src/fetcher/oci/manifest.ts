/** Reads an OCI image's manifest or index to find its layers. */

import { isRecord, parseJson, sha256 } from "../../base/data.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { FetcherError } from "../errors.ts";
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

const MAX_MANIFEST_BYTES = 4 * MIB;
const MAX_INDEX_DEPTH = 3;

export const ARCHITECTURE = { x64: "amd64", ppc64: "ppc64le" }[process.arch as string] ?? process.arch;

/**
 * Returns the layers of the image for this platform, lowest first. A manifest requested by digest is
 * verified.
 */
export async function fetchLayers(repository: Repository, version: string, depth = 0): Promise<Descriptor[]> {
  const bytes = await readLimited(
    await repository.get(`manifests/${version}`, MANIFEST_TYPES),
    MAX_MANIFEST_BYTES,
  );
  if (isDigest(version)) verifyDigest(version, sha256(bytes));
  const manifest = parseJson(bytes);
  const { layers, manifests } = isRecord(manifest) ? manifest : {};
  if (areDescriptors(layers)) return layers;
  if (!areDescriptors(manifests) || depth === MAX_INDEX_DEPTH)
    throw new Error("its manifest is not an OCI or Docker schema 2 manifest with SHA-256 digests");
  return fetchLayers(repository, selectPlatform(manifests).digest, depth + 1);
}

export function verifyDigest(digest: string, sum: string): void {
  if (digest === `sha256:${sum}`) return;
  const message = `For ${digest}, the registry has sent content with the digest sha256:${sum}. Push it again.`;
  throw new FetcherError(502, "ChecksumMismatch", message);
}

/**
 * Picks the image for this platform. An index's only image is used on any platform, since most code is
 * portable.
 */
function selectPlatform(manifests: Descriptor[]): Descriptor {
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

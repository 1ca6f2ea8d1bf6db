/** Pulls an OCI image and unpacks it into a folder. */

import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../base/errors.ts";
import { formatBytes, limited } from "../../base/streams.ts";
import { saveAndHash } from "../download.ts";
import { FetcherError } from "../errors.ts";
import { MAX_DOWNLOAD_BYTES, UNPACK_LIMITS, type UnpackLimits } from "../limits.ts";
import { Overlay } from "./layers.ts";
import { fetchLayers, verifyDigest } from "./manifest.ts";
import type { ImageReference } from "./reference.ts";
import { Repository, type RegistryAccess } from "./registry.ts";

export interface PullOptions {
  image: ImageReference;
  subPath?: string;
  /** The folder to create. It may be incomplete after a failure. */
  into: string;
  limits?: UnpackLimits;
}

/** Pulls and unpacks the image. Each layer's digest is verified before the layer is read. */
export async function pull(
  { image, subPath = "", into, limits = UNPACK_LIMITS }: PullOptions,
  access: RegistryAccess,
): Promise<void> {
  const repository = new Repository(image, access);
  const tempDir = `${into}.layers`;
  const file = join(tempDir, "layer");
  try {
    const overlay = new Overlay(tempDir, subPath, limits);
    const layers = await fetchLayers(repository, image.version);
    if (layers.reduce((sum, { size }) => sum + size, 0) > MAX_DOWNLOAD_BYTES)
      throw new Error(`it is larger than ${formatBytes(MAX_DOWNLOAD_BYTES)}`);
    await mkdir(tempDir, { recursive: true });
    for (const { digest, size } of layers) {
      const blob = limited(await repository.get(`blobs/${digest}`), size);
      verifyDigest(digest, await saveAndHash(blob, file, access.signal));
      await overlay.add(file, access.signal);
    }
    await overlay.writeTo(into);
  } catch (error) {
    if (error instanceof FetcherError) throw error;
    throw new FetcherError(400, "ImageInvalid", `It cannot be unpacked: ${messageOf(error)}.`);
  } finally {
    await rm(tempDir, { recursive: true, force: true });
  }
}

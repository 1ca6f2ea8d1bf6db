/** Pulls an OCI image and unpacks it into a folder. */

import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../base/errors.ts";
import { formatBytes, limited } from "../../base/streams.ts";
import { save } from "../download.ts";
import { Failure } from "../errors.ts";
import { LARGEST_DOWNLOAD, UNPACKED, type Limits } from "../limits.ts";
import { Overlay } from "./layers.ts";
import { layersOf, verify } from "./manifest.ts";
import type { Reference } from "./reference.ts";
import { Repository, type Access } from "./registry.ts";

export interface Order {
  image: Reference;
  subPath?: string;
  /** The folder to create. It may be incomplete after a failure. */
  into: string;
  limits?: Limits;
}

/** Pulls and unpacks the image. Each layer's digest is verified before the layer is read. */
export async function pull(
  { image, subPath = "", into, limits = UNPACKED }: Order,
  access: Access,
): Promise<void> {
  const repository = new Repository(image, access);
  const store = `${into}.layers`;
  const file = join(store, "layer");
  try {
    const overlay = new Overlay(store, subPath, limits);
    const layers = await layersOf(repository, image.version);
    if (layers.reduce((sum, { size }) => sum + size, 0) > LARGEST_DOWNLOAD)
      throw new Error(`it is larger than ${formatBytes(LARGEST_DOWNLOAD)}`);
    await mkdir(store, { recursive: true });
    for (const { digest, size } of layers) {
      verify(digest, await save(limited(await repository.get(`blobs/${digest}`), size), file, access.signal));
      await overlay.add(file, access.signal);
    }
    await overlay.writeTo(into);
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure(400, "ImageInvalid", `It cannot be unpacked: ${messageOf(error)}.`);
  } finally {
    await rm(store, { recursive: true, force: true });
  }
}

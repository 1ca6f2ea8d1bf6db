/** Writes container image archives. */

import { createWriteStream } from "node:fs";
import { mkdir, readFile, rename, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { pipeline } from "node:stream/promises";
import { pack, type Pack } from "tar-stream";
import { compareText, sha256 } from "../../src/base/data.ts";
import { readLimited } from "../../src/base/streams.ts";

/** The source of a file in an image: a local file, literal text, or a symbolic link. */
export type Source = { from: string } | { text: string } | { link: string };

/** The files of a layer, keyed by their absolute path in the image. */
export type Layer = Map<string, Source>;

export interface Image {
  layers: Layer[];
  config: { Entrypoint: string[]; Env?: string[]; User?: string; WorkingDir?: string };
}

/** A fixed time and owner for every file, so that the same files give the same image. */
const FIXED_METADATA = { mtime: new Date(0), uid: 0, gid: 0 };

export function writeImage(image: Image, tags: string[], path: string): Promise<void> {
  return writeImages([{ ...image, tags }], path);
}

/**
 * Writes images in the format of `docker save`, which Docker, Podman, containerd and kind can all load. A layer
 * that several images share is written once.
 */
export async function writeImages(images: (Image & { tags: string[] })[], path: string): Promise<void> {
  const blobs = new Map<string, Buffer | string>();
  const digests = new Map<Layer, string>();
  for (const layer of new Set(images.flatMap(({ layers }) => layers))) {
    const tar = await tarOf(layer);
    const digest = sha256(tar);
    digests.set(layer, digest);
    blobs.set(`${digest}.tar`, tar);
  }
  const index = images.map(({ layers, config, tags }) => {
    const description = JSON.stringify({
      architecture: process.arch === "x64" ? "amd64" : process.arch,
      os: "linux",
      config,
      rootfs: { type: "layers", diff_ids: layers.map((layer) => `sha256:${digests.get(layer)}`) },
    });
    const Config = `${sha256(description)}.json`;
    blobs.set(Config, description);
    return { Config, RepoTags: tags, Layers: layers.map((layer) => `${digests.get(layer)}.tar`) };
  });
  blobs.set("manifest.json", JSON.stringify(index));

  const archive = pack();
  for (const [name, content] of blobs) archive.entry({ ...FIXED_METADATA, name }, content);
  archive.finalize();
  await mkdir(dirname(path), { recursive: true });
  await pipeline(archive, createWriteStream(`${path}.new`));
  await rename(`${path}.new`, path);
}

async function tarOf(layer: Layer): Promise<Buffer> {
  const tar = pack();
  const folders = new Set(["/"]);
  const addFolder = (path: string) => {
    if (folders.has(path)) return;
    addFolder(dirname(path));
    folders.add(path);
    tar.entry({
      ...FIXED_METADATA,
      name: path.slice(1),
      type: "directory",
      mode: path === "/tmp" ? 0o1777 : 0o755,
    });
  };

  addFolder("/tmp");
  for (const [path, source] of [...layer].sort(([a], [b]) => compareText(a, b))) {
    addFolder(dirname(path));
    await addFile(tar, path.slice(1), source);
  }
  tar.finalize();
  return readLimited(tar as AsyncIterable<Buffer>);
}

async function addFile(tar: Pack, name: string, source: Source): Promise<void> {
  if ("link" in source) tar.entry({ ...FIXED_METADATA, name, type: "symlink", linkname: source.link });
  else if ("text" in source) tar.entry({ ...FIXED_METADATA, name, mode: 0o644 }, source.text);
  else
    tar.entry(
      { ...FIXED_METADATA, name, mode: (await stat(source.from)).mode & 0o111 ? 0o755 : 0o644 },
      await readFile(source.from),
    );
}

/**
 * Writes a function's code, Secrets, ConfigMaps and variables into the pod's volumes.
 *
 * Small writes are synchronous, because a request is waiting and the thread pool takes longer than the write.
 */

import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { hasContent } from "../api/defaults.ts";
import type { ReferenceKind } from "../api/function-references.ts";
import { Packages, type Archive } from "../api/kinds.ts";
import { folderOf } from "../api/mount-paths.ts";
import { isStored, type FileReference, type SpecializeRequest } from "../api/protocol.ts";
import { unseal } from "../auth/seal.ts";
import { messageOf } from "../base/errors.ts";
import { isZip } from "../base/is-zip.ts";
import { download, type Downloader } from "./download.ts";
import { entryReader, type Entries } from "./entries.ts";
import { FetcherError } from "./errors.ts";
import { requireExpectedArchive } from "./expected-archive.ts";
import { requireObject, type KubeReader } from "./kube-reader.ts";
import { containsEntryPoint, topFolderOf, type TopFolder } from "./top-folder.ts";
import { unzip } from "./unzip.ts";
import { fetchVariables } from "./variables.ts";

/** The clients, keys and folders that the fetcher works with. */
export interface Fetcher extends Downloader, KubeReader {
  dirs: { code: string; secrets: string; configMaps: string };
  /** Whether this is a packed pod. */
  hasWorkers?: boolean;
}

/** Puts the code in its place, and calls `fetchTo` with the path at which it wants the code, if it lacks it. */
export type CodePlacer = (fetchTo: (path: string) => Promise<unknown>) => Promise<unknown>;

/** Fetches the function's code, files and variables in parallel. All of them come from the tenant's namespace. */
export async function fetchAll(
  fetcher: Fetcher,
  request: SpecializeRequest,
  signal: AbortSignal,
  place: CodePlacer = (fetchTo) => fetchTo(join(fetcher.dirs.code, request.FetchReq.filename)),
): Promise<void> {
  const { secretList, configMapList, filename } = request.FetchReq;
  const { dirs, namespace } = fetcher;
  const read = entryReader(fetcher, signal);
  const fetchFiles = (kind: ReferenceKind, root: string, references: FileReference[] | null) =>
    (references ?? []).map(async (each) =>
      writeEntries(join(root, folderOf(each, namespace)), await read(kind, { name: each.name })),
    );
  await Promise.all([
    place((target) => fetchCode(fetcher, request, target, signal)),
    fetchVariables(fetcher, request.FetchReq, join(dirs.code, filename), read),
    ...fetchFiles("Secret", dirs.secrets, secretList),
    ...fetchFiles("ConfigMap", dirs.configMaps, configMapList),
  ]);
}

function fetchCode(
  fetcher: Fetcher,
  { FetchReq: request, LoadReq }: SpecializeRequest,
  target: string,
  signal: AbortSignal,
): Promise<unknown> {
  const { keeparchive, pullSecret, archiveDigest } = request;
  const archive = archiveIn(request, fetcher);
  const options = { name: request.package.name, target, keeparchive, pullSecret, archive, archiveDigest };
  const isRoot = (folder: TopFolder) => containsEntryPoint(folder, LoadReq.functionName);
  return fetchArchive(fetcher, { ...options, which: "deployment", isRoot }, signal);
}

/** Without keys, requests are not authenticated. The archive must then come from the Package, and not from the request. */
function archiveIn(
  { stored, sealedLiteral }: SpecializeRequest["FetchReq"],
  { keys, controlPlane }: Fetcher,
): Archive | undefined {
  if (!keys) return undefined;
  const literal = sealedLiteral && unseal(keys("fetcher"), sealedLiteral);
  if (literal && typeof literal === "string") return { literal };
  return isStored(stored, controlPlane) ? stored : undefined;
}

interface FetchArchiveOptions {
  /** The name of the Package. */
  name: string;
  which: "source" | "deployment";
  target: string;
  keeparchive: boolean;
  pullSecret?: string;
  /** The Package's archive, if the caller already has it. This saves a read from the API server. */
  archive?: Archive;
  archiveDigest?: string;
  /** Returns whether a zip's single top-level folder should be used as the root of the archive. */
  isRoot: (folder: TopFolder) => boolean;
}

/**
 * Fetches a Package's archive to `target`, which appears atomically. An OCI image is unpacked into a folder,
 * and so is a zip unless `keeparchive` is set. Returns the name of the zip's top-level folder if that became
 * `target`.
 *
 * The build status is ignored, so the last successful build still loads while another is running or has
 * failed.
 */
export async function fetchArchive(
  fetcher: Fetcher,
  options: FetchArchiveOptions,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name, which, target, keeparchive, pullSecret, isRoot } = options;
  const archive = options.archive ?? (await requireObject(fetcher, Packages, name, signal)).spec[which];
  if (!hasContent(archive)) {
    const message = `Package ${name} has no ${which} archive. See its conditions.`;
    throw new FetcherError(500, "PackageNotReady", message);
  }
  requireExpectedArchive(name, archive, options.archiveDigest);

  const [received, unpacked] = [`${target}.received`, `${target}.unpacked`];
  let topFolder: string | undefined;
  const fetchToTemp = async () => {
    if (archive.oci) {
      const { pullPackage } = await import("./oci/package.ts");
      await pullPackage(fetcher, { name, oci: archive.oci, pullSecret, into: unpacked }, signal);
      return unpacked;
    }
    await saveArchive(fetcher, { name, archive, path: received }, signal);
    if (keeparchive || !isZip(received)) return received;
    const linkTargets = await unzip(received, unpacked).catch((error: unknown) => {
      const message = `The zip of Package ${name} cannot be unpacked: ${messageOf(error)}. Create the zip again and update the function.`;
      throw new FetcherError(400, "ArchiveInvalid", message);
    });
    const folder = topFolderOf(unpacked, linkTargets);
    if (folder && isRoot(folder)) topFolder = folder.name;
    return join(unpacked, topFolder ?? "");
  };

  await remove(target, unpacked);
  try {
    const tempPath = await fetchToTemp();
    signal.throwIfAborted();
    renameSync(tempPath, target);
    return topFolder;
  } finally {
    rmSync(received, { force: true });
    await remove(unpacked);
  }
}

function remove(...paths: string[]): Promise<unknown> {
  return Promise.all(paths.filter(existsSync).map((path) => rm(path, { recursive: true, force: true })));
}

async function saveArchive(
  fetcher: Fetcher,
  { name, archive, path }: { name: string; archive: Archive; path: string },
  signal: AbortSignal,
): Promise<void> {
  if (archive.literal) return writeFileSync(path, archive.literal, "base64");

  const url = URL.parse(archive.url ?? "");
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    const message = `Package ${name} needs an http or https URL for its archive.`;
    throw new FetcherError(400, "ArchiveUnavailable", message);
  }
  const sum = await download(fetcher, url, path, signal).catch((error: unknown) => {
    // Name only the host, because a presigned URL has credentials in its query.
    const cause = `The archive of Package ${name} cannot be downloaded from ${url.host}: ${messageOf(error)}.`;
    throw new FetcherError(400, "ArchiveUnavailable", `${cause} Fix its URL, or upload the code again.`);
  });
  const expected = archive.checksum?.sum?.trim().toLowerCase();
  if (expected && sum !== expected) {
    const cause = `The archive of Package ${name} has the SHA-256 ${sum}, not ${expected}.`;
    const message = `${cause} If it was meant to change, update the checksum.`;
    throw new FetcherError(400, "ChecksumMismatch", message);
  }
}

/**
 * Makes the folder have one file for each key. The API server has validated that the keys are plain file names. Other
 * functions in the pod may be reading the files, so each is replaced in one step.
 */
function writeEntries(dir: string, entries: Entries | undefined) {
  const files = new Map([...(entries?.data ?? []), ...(entries?.binaryData ?? [])]);
  const isNew = mkdirSync(dir, { recursive: true }) !== undefined;
  for (const [key, value] of files) {
    // No key begins with two dots.
    writeFileSync(join(dir, isNew ? key : "..new"), value);
    if (!isNew) renameSync(join(dir, "..new"), join(dir, key));
  }
  for (const entry of isNew ? [] : readdirSync(dir, { withFileTypes: true }))
    if (entry.isFile() && !files.has(entry.name)) rmSync(join(dir, entry.name));
}

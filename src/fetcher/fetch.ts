/** Small writes are synchronous: a caller waits for each, and a trip to the thread pool takes longer than the write. */
import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { hasContent } from "../api/defaults.ts";
import { Packages, type Archive } from "../api/kinds.ts";
import { RESERVED_SECRETS } from "../api/names.ts";
import { isStored, type SpecializeRequest } from "../api/protocol.ts";
import { messageOf } from "../base/errors.ts";
import { isZip } from "../base/is-zip.ts";
import { ConfigMaps, Secrets } from "../kube/kinds.ts";
import { download, type Downloader } from "./download.ts";
import { Failure } from "./errors.ts";
import { read, type Reader } from "./kube-reader.ts";
import { holdsEntryPoint, topFolderOf, type TopFolder } from "./top-folder.ts";
import { unzip } from "./unzip.ts";

export interface Fetcher extends Downloader, Reader {
  dirs: { code: string; secrets: string; configMaps: string };
}

/** Puts a function's code, Secrets and ConfigMaps into the pod's volumes. All come from its tenant's namespace. */
export async function fetchAll(
  fetcher: Fetcher,
  order: SpecializeRequest,
  signal: AbortSignal,
): Promise<void> {
  const { secretList, configMapList } = order.FetchReq;
  await Promise.all([
    fetchCode(fetcher, order, signal),
    ...(secretList ?? []).map(({ name }) => fetchSecret(fetcher, name, signal)),
    ...(configMapList ?? []).map(({ name }) => fetchConfigMap(fetcher, name, signal)),
  ]);
}

function fetchCode(
  fetcher: Fetcher,
  { FetchReq: request, LoadReq }: SpecializeRequest,
  signal: AbortSignal,
): Promise<unknown> {
  const { filename, keeparchive, pullSecret, stored } = request;
  const target = join(fetcher.dirs.code, filename);
  // Without keys anyone can give an order, and then only a Package may say what runs here.
  const known = fetcher.keys && isStored(stored, fetcher.controlPlane) ? stored : undefined;
  const order = { name: request.package.name, target, keeparchive, pullSecret, known };
  const isRoot = (folder: TopFolder) => holdsEntryPoint(folder, LoadReq.functionName);
  return fetchArchive(fetcher, { ...order, which: "deployment", isRoot }, signal);
}

interface ArchiveOrder {
  /** The Package's. */
  name: string;
  which: "source" | "deployment";
  target: string;
  keeparchive: boolean;
  pullSecret?: string;
  /** What the Package would say. */
  known?: Archive;
  /** Whether a zip's one top folder stands for the archive. */
  isRoot: (folder: TopFolder) => boolean;
}

/**
 * An image becomes a folder, and so does a zip that is not to be kept. `target` appears whole or not at all.
 * The last good build is loaded even while another runs or has failed. Gives the name of a top folder that became `target`.
 */
export async function fetchArchive(
  fetcher: Fetcher,
  order: ArchiveOrder,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name, which, target, keeparchive, pullSecret, known, isRoot } = order;
  const archive = known ?? (await read(fetcher, Packages, name, signal)).spec[which];
  if (!hasContent(archive))
    throw new Failure(500, "PackageNotReady", `Package ${name} has no ${which} archive. See its conditions.`);

  const [received, unpacked] = [`${target}.received`, `${target}.unpacked`];
  let topFolder: string | undefined;
  const obtain = async () => {
    if (archive.oci) {
      const { pullPackage } = await import("./oci/package.ts");
      await pullPackage(fetcher, { name, oci: archive.oci, pullSecret, into: unpacked }, signal);
      return unpacked;
    }
    await receive(fetcher, { name, archive, path: received }, signal);
    if (keeparchive || !isZip(received)) return received;
    const linked = await unzip(received, unpacked).catch((error: unknown) => {
      const message = `The zip of Package ${name} cannot be unpacked: ${messageOf(error)}. Make it again and update the function.`;
      throw new Failure(400, "ArchiveInvalid", message);
    });
    const folder = topFolderOf(unpacked, linked);
    if (folder && isRoot(folder)) topFolder = folder.name;
    return join(unpacked, topFolder ?? "");
  };

  await remove(target, unpacked);
  try {
    const obtained = await obtain();
    signal.throwIfAborted();
    renameSync(obtained, target);
    return topFolder;
  } finally {
    rmSync(received, { force: true });
    await remove(unpacked);
  }
}

function remove(...paths: string[]): Promise<unknown> {
  return Promise.all(paths.filter(existsSync).map((path) => rm(path, { recursive: true, force: true })));
}

async function receive(
  fetcher: Fetcher,
  { name, archive, path }: { name: string; archive: Archive; path: string },
  signal: AbortSignal,
): Promise<void> {
  if (archive.literal) return writeFileSync(path, archive.literal, "base64");

  const url = URL.parse(archive.url ?? "");
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new Failure(
      400,
      "ArchiveUnavailable",
      `Package ${name} needs an http or https URL for its archive.`,
    );
  }
  const sum = await download(fetcher, url, path, signal).catch((error: unknown) => {
    // The query is left out, since a signed URL keeps its credentials there.
    const cause = `The archive of Package ${name} cannot be downloaded from ${url.host}: ${messageOf(error)}.`;
    throw new Failure(400, "ArchiveUnavailable", `${cause} Mend its URL, or upload the code again.`);
  });
  const expected = archive.checksum?.sum?.trim().toLowerCase();
  if (expected && sum !== expected) {
    const cause = `The archive of Package ${name} has the SHA-256 ${sum}, not ${expected}.`;
    throw new Failure(400, "ChecksumMismatch", `${cause} If it was meant to change, update the checksum.`);
  }
}

async function fetchSecret(fetcher: Fetcher, name: string, signal: AbortSignal): Promise<void> {
  if (RESERVED_SECRETS.includes(name))
    throw new Failure(403, "ReservedSecret", `Secret ${name} is not for functions.`);
  const { data } = await read(fetcher, Secrets, name, signal);
  writeEntries(join(fetcher.dirs.secrets, fetcher.namespace, name), data, "base64");
}

async function fetchConfigMap(fetcher: Fetcher, name: string, signal: AbortSignal): Promise<void> {
  const { data, binaryData } = await read(fetcher, ConfigMaps, name, signal);
  const dir = join(fetcher.dirs.configMaps, fetcher.namespace, name);
  writeEntries(dir, data, "utf8");
  writeEntries(dir, binaryData, "base64");
}

/** The API server has checked that the object's name and its keys are plain file names. */
function writeEntries(dir: string, entries: Record<string, string> | undefined, encoding: BufferEncoding) {
  mkdirSync(dir, { recursive: true });
  for (const [key, value] of Object.entries(entries ?? {})) writeFileSync(join(dir, key), value, encoding);
}

/** Creates empty storage backends for tests, and lets tests inspect them directly. */

import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { sdkFor } from "../../../src/storage/s3/client.ts";
import type { S3Settings } from "../../../src/storage/s3/settings.ts";
import type { StorageSettings } from "../../../src/storage/storage.ts";
import { scratch } from "../commands.ts";
import { findMinio, MINIO_KEYS, startMinio, type Minio } from "../minio.ts";
import { serveStorage, storageClient, type Options } from "./service.ts";

export interface Backend {
  settings: StorageSettings["backend"];
  idPrefix: string;
  /** Lists everything that uses space, including unfinished uploads. */
  contents(): Promise<string[]>;
  /** Stores an archive directly, as Fission or an earlier release would have. */
  put(path: string, content: string): Promise<unknown>;
}

export function volumeBackend(): Backend & { settings: { volume: string } } {
  const files = scratch();
  onTestFinished(() => files.remove());
  const entries = () => readdirSync(files.dir, { recursive: true, withFileTypes: true });
  return {
    settings: { volume: files.dir },
    idPrefix: "/fission/fission-functions/",
    contents: () =>
      Promise.resolve(
        entries().flatMap((each) =>
          each.isFile() ? relative(files.dir, join(each.parentPath, each.name)) : [],
        ),
      ),
    put: (path, content) => Promise.resolve(files.file(`fission-functions/${path}`, content)),
  };
}

export function bucketBackend(endpoint: string) {
  const [Bucket, prefix] = [randomUUID(), `our code/${randomUUID().slice(0, 8)}/`];
  const bucket = { name: Bucket, endpoint, region: "us-east-1" };
  const settings: S3Settings = { bucket, prefix, keys: MINIO_KEYS, scratch: tmpdir() };
  const s3 = sdkFor(settings);
  return {
    settings,
    idPrefix: prefix,
    s3,
    Bucket,
    async contents() {
      const { Contents = [] } = await s3.listObjectsV2({ Bucket });
      const { Uploads = [] } = await s3.listMultipartUploads({ Bucket });
      // MinIO lists the uploads of all its buckets.
      return [...Contents, ...Uploads.filter(({ Key }) => Key!.includes(prefix))].map(({ Key }) => Key!);
    },
    put: (path: string, Body: string) => s3.putObject({ Bucket, Key: prefix + path, Body }),
  };
}

export const minioProgram = await findMinio();

/** Starts one MinIO for the tests of a file, if the program is available. */
export function sharedMinio(env: () => Promise<NodeJS.ProcessEnv> = () => Promise.resolve({})): () => Minio {
  let minio: Minio | undefined;
  const files = scratch();
  beforeAll(async () => {
    if (minioProgram) minio = await startMinio(minioProgram, join(files.dir, "s3"), { env: await env() });
  }, 180_000);
  afterAll(async () => {
    await minio?.stop();
    files.remove();
  });
  return () => minio!;
}

/** Serves the storage API on a backend until the test ends. */
export async function storageOn({ settings }: Pick<Backend, "settings">, options?: Options) {
  const listener = await serveStorage(settings, options);
  onTestFinished(() => listener.close(0));
  return storageClient(`http://127.0.0.1:${listener.port}`);
}

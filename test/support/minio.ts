/** Runs MinIO, a real S3 server, as a child process of the test. */

import { join } from "node:path";
import { SECOND } from "../../src/base/time.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import { findCondaTool } from "../../src/local/binaries/conda.ts";
import { ManagedProcess } from "../../src/local/child-process.ts";
import { onPath } from "../../src/local/paths.ts";
import { PortBlock } from "../../src/local/ports.ts";
import { eventually } from "./eventually.ts";
import { request } from "./load.ts";
import { condaTools } from "./tools.ts";

export const MINIO_KEYS = { accessKeyId: "cladding-test", secretAccessKey: "cladding-test-secret" };

export interface Minio {
  url: string;
  /** Free ports for other servers that the test starts. */
  ports: PortBlock;
  output(): string;
  stop(): Promise<void>;
}

/** Returns the path of the MinIO program, from conda-forge or else from PATH. */
export async function findMinio(): Promise<string | undefined> {
  if (await findCondaTool(process.env)) return join(await condaTools(["minio-server=2025.01.20"]), "minio");
  const [found] = await onPath("minio", process.env);
  if (!found) console.error("Skipping the tests that need S3. Put micromamba or minio on PATH.");
  return found;
}

export async function startMinio(
  program: string,
  dir: string,
  { env = {}, host = LOOPBACK }: { env?: NodeJS.ProcessEnv; host?: string } = {},
): Promise<Minio> {
  const ports = await PortBlock.claim(dir, undefined, () => ({}));
  const address = `${host}:${await ports.allocate()}`;
  let output = "";
  const child = new ManagedProcess({
    command: [program, "server", dir, "--address", address, "--certs-dir", `${dir}-certs`],
    env: {
      PATH: process.env.PATH,
      HOME: `${dir}-home`,
      MINIO_ROOT_USER: MINIO_KEYS.accessKeyId,
      MINIO_ROOT_PASSWORD: MINIO_KEYS.secretAccessKey,
      MINIO_BROWSER: "off",
      MINIO_UPDATE: "off",
      MINIO_CALLHOME_ENABLE: "off",
      ...env,
    },
    onOutput: (chunk) => (output += chunk.toString()),
  });
  const url = `http://${address}`;
  await eventually(async () => {
    const response = await request(url, "/minio/health/cluster").catch(() => undefined);
    if (response?.status !== 200) throw new Error(`MinIO has not started:\n${output}`);
  });
  return { url, ports, output: () => output, stop: () => child.stop(SECOND).then(() => ports.close()) };
}

/** Returns the environment variables that make storagesvc use this server. */
export function s3Variables({ url }: Minio, bucket: string): Record<string, string> {
  return {
    CLADDING_STORAGE_TYPE: "s3",
    STORAGE_S3_ENDPOINT: url,
    STORAGE_S3_BUCKET_NAME: bucket,
    STORAGE_S3_SUB_DIR: "code",
    STORAGE_S3_ACCESS_KEY_ID: MINIO_KEYS.accessKeyId,
    STORAGE_S3_SECRET_ACCESS_KEY: MINIO_KEYS.secretAccessKey,
  };
}

/** Measures the upload and download of a large archive. */

import { createHash, randomBytes } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { open, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { Annotation, AUTH_SECRET } from "../src/api/names.ts";
import { ARCHIVE_PATH, archiveTarget, STORAGE_SERVICE } from "../src/api/protocol.ts";
import { decodeKey, TENANT_KEY_ENTRIES } from "../src/auth/derive.ts";
import { authHeaders, BODY_DIGEST_HEADER, signed, type Signer } from "../src/auth/sign.ts";
import { httpClient } from "../src/base/http-client.ts";
import { GIB, MIB, tapped } from "../src/base/streams.ts";
import { sleepOrAbort } from "../src/base/time.ts";
import { sha256Of } from "../src/fetcher/upload.ts";
import { Secrets, Services } from "../src/kube/kinds.ts";
import { secretValue } from "../src/kube/objects.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { range, request } from "../test/support/load.ts";
import { findMinio, s3Variables, startMinio } from "../test/support/minio.ts";
import { metricsOf } from "../test/support/observe.ts";
import { form, formHeaders } from "../test/support/storage/service.ts";
import { median, rounded, spread, timed, type Benchmark, type Row } from "./report.ts";
import { requireSuccess, TENANT, withCluster } from "./setup.ts";

const SIZE = GIB;
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);

interface Transfer {
  origin: string;
  signer: Signer;
  file: string;
  sum: string;
  /** The hash of the whole multipart form. A client computes it in advance, so it is not timed. */
  bodySha256: string;
}

const read = (file: string) => createReadStream(file) as AsyncIterable<Buffer>;

async function* formOf(file: string): AsyncGenerator<Buffer> {
  const empty = form("");
  const end = empty.lastIndexOf("\r\n--b--");
  yield empty.subarray(0, end);
  yield* read(file);
  yield empty.subarray(end);
}

/**
 * Hashes the content, writes it to a file and flushes it. This is both the baseline and the receiver of a
 * download.
 */
async function saveCopy(content: AsyncIterable<Buffer>, { file, sum }: Transfer): Promise<void> {
  const hash = createHash("sha256");
  await pipeline(
    tapped(content, (chunk) => hash.update(chunk)),
    createWriteStream(`${file}.copy`),
  );
  const copy = await open(`${file}.copy`);
  await copy.sync().finally(() => copy.close());
  if (hash.digest("hex") !== sum) throw new Error("the copy differs from the original");
}

async function round(transfer: Transfer) {
  const { origin, signer, file, bodySha256 } = transfer;
  const timedCopy = async (content: () => Promise<AsyncIterable<Buffer>>) => {
    const elapsed = await timed(async () => saveCopy(await content(), transfer));
    await rm(`${file}.copy`);
    return elapsed;
  };
  const copy = await timedCopy(() => Promise.resolve(read(file)));

  let target = "";
  const up = await timed(async () => {
    const requestLine = { method: "POST", target: ARCHIVE_PATH };
    const headers = {
      ...formHeaders(SIZE),
      [BODY_DIGEST_HEADER]: bodySha256,
      ...authHeaders(signer, { ...requestLine, bodySha256 }),
    };
    const response = await request(origin, ARCHIVE_PATH, {
      ...requestLine,
      headers,
      body: Readable.from(formOf(file)),
    });
    requireSuccess(response);
    target = archiveTarget((JSON.parse(response.text) as { id: string }).id);
  });
  const down = await timedCopy(async () => (await httpClient(origin)(signed(signer, { target }))).body);
  requireSuccess(await request(origin, target, signed(signer, { method: "DELETE", target })));
  return { copy, up, down };
}

async function measure(store: string, cluster: TestCluster, transfer: Transfer): Promise<Row[]> {
  const memory = async () => {
    const metrics = await metricsOf(cluster, "storagesvc");
    const mebibytes = (series: string) => (metrics.get(series) ?? NaN) / MIB;
    return {
      now: mebibytes("process_resident_memory_bytes"),
      peak: mebibytes("cladding_peak_resident_memory_bytes"),
    };
  };
  // Wait for start-up garbage to be freed, or a transfer could reuse that memory and appear to need less.
  await sleepOrAbort(15_000);
  const idle = (await memory()).now;
  const rounds: Awaited<ReturnType<typeof round>>[] = [];
  while (rounds.length < ROUNDS) rounds.push(await round(transfer));
  const { peak } = await memory();

  return (["up", "down"] as const).map((direction) => {
    const ratios = rounds.map((each) => each[direction] / each.copy);
    return {
      store,
      direction,
      seconds: rounded(median(rounds.map((each) => each[direction])) / 1000),
      "plain copy, s": rounded(median(rounds.map(({ copy }) => copy)) / 1000),
      "times the copy": rounded(median(ratios)),
      spread: spread(ratios),
      "idle MiB": rounded(idle),
      "extra MiB": rounded(peak - idle),
    };
  });
}

async function prepare({ kube }: TestCluster, file: string): Promise<Transfer> {
  await pipeline(function* () {
    for (const _ of range(0, SIZE / MIB)) yield randomBytes(MIB);
  }, createWriteStream(file));
  const service = await kube.get(Services, { namespace: "cladding", name: STORAGE_SERVICE });
  const key = secretValue(
    await kube.get(Secrets, { namespace: TENANT, name: AUTH_SECRET }),
    TENANT_KEY_ENTRIES.storagesvc,
  );
  return {
    origin: service?.metadata.annotations?.[Annotation.directUrl] ?? "",
    signer: {
      key: key && decodeKey(key),
      namespace: TENANT,
    },
    file,
    sum: await sha256Of(read(file)),
    bodySha256: await sha256Of(formOf(file)),
  };
}

export const archive: Benchmark = {
  summary: "the upload and download of 1 GiB on each store, compared with a plain copy with SHA-256",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      const transfer = await prepare(cluster, join(dirname(dir), "random.bin"));
      const rows = await measure("volume", cluster, transfer);
      const program = await findMinio();
      if (!program) return rows;

      const minio = await startMinio(program, join(dirname(dir), "s3"));
      try {
        await cluster.restart(["storagesvc"], s3Variables(minio, "bench"));
        return [...rows, ...(await measure("S3", cluster, transfer))];
      } finally {
        await minio.stop();
      }
    }),
};

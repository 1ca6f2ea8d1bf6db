/**
 * Tests that storage loses no acknowledged archive and keeps no partial one when the process, the disk or S3
 * fails.
 */

import { spawn } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { attempt, ROOT } from "../../test/support/commands.ts";
import { eventually } from "../../test/support/eventually.ts";
import { inParallel, range, request } from "../../test/support/load.ts";
import {
  bucketBackend,
  minioProgram,
  sharedMinio,
  storageOn,
  volumeBackend,
  type Backend,
} from "../../test/support/storage/backends.ts";
import { form, formHeaders, storageClient, tenant } from "../../test/support/storage/service.ts";
import { sha256 } from "../base/data.ts";
import { httpClient } from "../base/http-client.ts";
import { jsonLogger, silentLogger } from "../base/log.ts";
import { MIB, readLimited } from "../base/streams.ts";
import { MINUTE } from "../base/time.ts";
import { PART_BYTES } from "./s3/multipart.ts";
import { S3Store } from "./s3/store.ts";

vi.setConfig({ testTimeout: 180_000 });
const minio = sharedMinio();
const a = tenant("a");

/** Starts the service as a separate process. `wrapper` is a command that ends by running its arguments. */
async function processOn({ settings }: Backend, wrapper: string[] = []) {
  const program = [process.execPath, "--import", "tsx", join(ROOT, "test/support/storage/process.ts")];
  const [command = "", ...args] = [...wrapper, ...program, JSON.stringify(settings)];
  const env = { ...process.env, TSX_DISABLE_CACHE: wrapper.length > 0 ? "1" : "" };
  const child = spawn(command, args, { cwd: ROOT, env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const kill = async () => void (child.kill("SIGKILL"), await exited);
  onTestFinished(kill);
  const [line] = (await once(child.stdout, "data")) as [Buffer];
  return { ...storageClient(`http://127.0.0.1:${/\d+/.exec(line.toString())?.[0]}`), kill };
}

/** Sends `sent` bytes of an upload, and then waits. */
function stalledUpload(origin: string, size: number, sent: number) {
  const body = new PassThrough();
  const headers = { ...formHeaders(size), "x-fission-auth-namespace": "a" };
  request(origin, "/v1/archive", { method: "POST", headers, body }).catch(() => undefined);
  onTestFinished(() => void body.destroy());
  return new Promise((resolve) => body.write(form(Buffer.alloc(size)).subarray(0, sent), resolve));
}

/** Kills the service during an upload, and returns the ID of an archive that was acknowledged before that. */
async function killMidway(backend: Backend): Promise<string> {
  const service = await processOn(backend);
  const content = randomBytes(MIB);
  await stalledUpload(service.origin, 20 * MIB, 12 * MIB);
  await eventually(async () => expect(await backend.contents()).toHaveLength(1));
  const id = await service.upload(a, content);
  await service.kill();
  expect(await backend.contents()).toHaveLength(2);

  const restarted = await storageOn(backend);
  expect(await restarted.list(a)).toEqual([id]);
  expect(await restarted.digestOf(a, id)).toBe(sha256(content));
  return id;
}

const canMount = (await attempt(["unshare", "-rm", "mount", "-t", "tmpfs", "none", ROOT])).status === 0;

describe("a volume", () => {
  test("keeps what was acknowledged before SIGKILL, and nothing of what was not", async () => {
    const backend = volumeBackend();
    const id = await killMidway(backend);
    expect(await backend.contents()).toEqual([id.replace("/fission/", "")]);
  });

  async function overfill(wrapper: (dir: string) => string[]) {
    const backend = volumeBackend();
    const { post, upload, list } = await processOn(backend, wrapper(backend.settings.volume));
    expect(await post(a, randomBytes(8 * MIB))).toMatchObject({
      status: 507,
      text: expect.stringContaining("Enlarge"),
    });
    // On the small file system, this upload fits only if the space was freed.
    const id = await upload(a, randomBytes(MIB));
    expect(await list(a)).toEqual([id]);
    return backend;
  }

  test.skipIf(!canMount)("that is full rejects an upload, and frees the space that it used", () =>
    overfill((dir) => [
      "unshare",
      "-rm",
      "sh",
      "-c",
      'mount -t tmpfs -o size=2m none "$0" && exec "$@"',
      dir,
    ]),
  );

  test("that limits a file's size refuses an upload, and keeps none of it", async () => {
    const backend = await overfill(() => ["sh", "-c", 'ulimit -f 4096 && exec "$@"', "sh"]);
    expect(await backend.contents()).toHaveLength(1);
  });
});

type Fault = (request: IncomingMessage, response: ServerResponse, pass: () => Promise<unknown>) => unknown;

/** Starts a proxy in front of MinIO. If a fault returns nothing, the request is passed on. */
async function faultyBucket() {
  const faults: { now?: Fault } = {};
  const relay = async (incoming: IncomingMessage, response: ServerResponse) => {
    const forwarded = {
      method: incoming.method,
      target: incoming.url!,
      headers: incoming.headers as Record<string, string>,
    };
    const pass = () => httpClient(minio().url)({ ...forwarded, body: incoming });
    if (await faults.now?.(incoming, response, async () => readLimited((await pass()).body))) return;
    const upstream = await pass();
    upstream.body.pipe(response.writeHead(upstream.status, upstream.headers));
  };
  const server = createServer(
    (incoming, response) => void relay(incoming, response).catch(() => response.destroy()),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { faults, backend: bucketBackend(`http://127.0.0.1:${(server.address() as AddressInfo).port}`) };
}

const failure = (code: string) =>
  `<?xml version="1.0"?>\n<Error><Code>${code}</Code><Token-0>secret</Token-0></Error>`;
const isPart = ({ url }: IncomingMessage) => url!.includes("partNumber");
const isCompletion = ({ method, url }: IncomingMessage) => method === "POST" && url!.includes("uploadId");

describe.skipIf(!minioProgram)("a bucket", () => {
  test("keeps what was acknowledged before SIGKILL, and aborts an unfinished upload once it is old", async () => {
    const backend = bucketBackend(minio().url);
    const id = await killMidway(backend);
    const foreign = [`elsewhere/${backend.idPrefix}${randomUUID()}`, `${backend.idPrefix}report.pdf`];
    for (const Key of foreign) await backend.s3.createMultipartUpload({ Bucket: backend.Bucket, Key });

    const store = await S3Store.open(backend.settings, silentLogger);
    await store.abortUploadsBefore(Date.now() - 10 * MINUTE);
    expect(await backend.contents()).toHaveLength(4);
    await store.abortUploadsBefore(Date.now() + MINUTE);
    expect((await backend.contents()).sort()).toEqual([id, ...foreign].sort());
  });

  test.each<[string, (request: IncomingMessage) => boolean, Fault]>([
    [
      "a part is told to slow down",
      isPart,
      (_, response) => response.writeHead(503).end(failure("SlowDown")),
    ],
    ["a part's connection breaks", isPart, (_, response) => response.destroy()],
    [
      "the completion fails with status 200",
      isCompletion,
      (_, response) => response.end(failure("InternalError")),
    ],
    [
      "the response to the completion is lost",
      isCompletion,
      (_, response, pass) => pass().then(() => response.destroy()),
    ],
  ])("takes an upload whole although %s", async (_, isTarget, fault) => {
    const { faults, backend } = await faultyBucket();
    const { upload, digestOf } = await storageOn(backend);
    faults.now = (incoming, ...rest) => isTarget(incoming) && delete faults.now && fault(incoming, ...rest);
    const content = randomBytes(2 * PART_BYTES + 1);
    const id = await upload(a, content);
    expect(faults.now).toBeUndefined();
    expect(await digestOf(a, id)).toBe(sha256(content));
    expect(await backend.contents()).toEqual([id]);
  });

  test.each([
    ["is full", isPart, 507, "XMinioStorageFull"],
    ["has lost the upload", isCompletion, 404, "NoSuchUpload"],
  ])("that %s acknowledges nothing and keeps nothing", async (_, isTarget, status, code) => {
    const { faults, backend } = await faultyBucket();
    const { post } = await storageOn(backend);
    faults.now = (incoming, response) => isTarget(incoming) && response.writeHead(status).end(failure(code));
    expect((await post(a, randomBytes(2 * PART_BYTES))).status).toBe(503);
    expect(await backend.contents()).toEqual([]);
  });

  test.each<[string, Fault]>([
    ["is down", (_, response) => response.destroy()],
    ["denies access", (_, response) => response.writeHead(403).end(failure("AccessDenied"))],
  ])("that %s gives 503 and never 404, with the cause in the log alone", async (_, fault) => {
    const { faults, backend } = await faultyBucket();
    backend.settings.bucket.retryForMs = 0;
    let logged = "";
    const { upload, post, get } = await storageOn(backend, { log: jsonLogger((line) => (logged += line)) });
    const id = await upload(a);
    faults.now = fault;
    const responses = [await post(a), await get(a, id), await get(a, id, "HEAD"), await get(a, id, "DELETE")];
    expect(responses.map(({ status }) => status)).toEqual([503, 503, 503, 503]);
    expect(responses[0]?.text).not.toContain("127.0.0.1");
    expect(logged).toMatch(/no answer from 127|answered 403: AccessDenied/);
    expect(logged).not.toContain("secret");
    delete faults.now;
    expect((await get(a, id)).text).toBe("code");
  });

  test("that cannot be used fails the startup with the cause", async () => {
    const { faults, backend } = await faultyBucket();
    const open = (changes = {}) => S3Store.open({ ...backend.settings, ...changes }, silentLogger);
    const keys = { ...backend.settings.keys, secretAccessKey: "wrong" };
    await expect(open({ keys })).rejects.toThrow(/SignatureDoesNotMatch.*persistence\.s3/);
    faults.now = (_, response) => response.writeHead(301, { "x-amz-bucket-region": "eu-west-1" }).end();
    await expect(open()).rejects.toThrow("region is eu-west-1");
    faults.now = (_, response) => response.end("<html>Sign in</html>");
    await expect(open()).rejects.toThrow("not from S3");
  });

  test("takes an upload while stalled ones hold every buffer", async () => {
    const { faults, backend } = await faultyBucket();
    const { origin, upload, digestOf } = await storageOn(backend, { keys: undefined });
    await Promise.all(range(0, 8).map(() => stalledUpload(origin, MIB, 1000)));
    await eventually(async () => expect(await backend.contents()).toHaveLength(8));
    const digests: unknown[] = [];
    // A part that is buffered in a file is retried like any other part.
    faults.now = (incoming, response) =>
      isPart(incoming) && digests.push(incoming.headers["x-amz-content-sha256"]) === 1 && response.destroy();
    const content = randomBytes(PART_BYTES + 1);
    expect(await digestOf(a, await upload(a, content))).toBe(sha256(content));
    expect(digests).toContain("UNSIGNED-PAYLOAD");
  });

  test.each([0, 8])(
    "with Object Lock takes an upload, while %i stalled ones hold buffers",
    async (stalled) => {
      const { faults, backend } = await faultyBucket();
      const { s3, Bucket } = backend;
      await s3.createBucket({ Bucket, ObjectLockEnabledForBucket: true });
      const Rule = { DefaultRetention: { Mode: "GOVERNANCE", Days: 1 } } as const;
      await s3.putObjectLockConfiguration({
        Bucket,
        ObjectLockConfiguration: { ObjectLockEnabled: "Enabled", Rule },
      });
      // AWS demands this of each part for such a bucket. MinIO checks it only if it is there.
      faults.now = (incoming, response) =>
        isPart(incoming) &&
        !incoming.headers["content-md5"] &&
        response.writeHead(400).end(failure("InvalidRequest"));

      const { origin, upload, digestOf, get } = await storageOn(backend, { keys: undefined });
      await Promise.all(range(0, stalled).map(() => stalledUpload(origin, MIB, 1000)));
      await eventually(async () => expect(await backend.contents()).toHaveLength(stalled));
      const content = randomBytes(PART_BYTES + 1);
      const id = await upload(a, content);
      expect(await digestOf(a, id)).toBe(sha256(content));
      expect(await s3.headObject({ Bucket, Key: id })).toMatchObject({ ObjectLockMode: "GOVERNANCE" });
      expect([(await get(a, id, "DELETE")).status, (await get(a, id)).status]).toEqual([200, 404]);
    },
  );

  test("is shared by replicas, which do not both use the rest of a budget", async () => {
    const { faults, backend } = await faultyBucket();
    const replicas = await Promise.all([0, 1].map(() => storageOn(backend, { budget: 9 })));
    expect((await replicas[1]!.get(a, await replicas[0]!.upload(a))).text).toBe("code");

    // Both replicas pass the budget check before either commits.
    const held: (() => void)[] = [];
    faults.now = (incoming) =>
      isCompletion(incoming) &&
      new Promise<void>((resolve) => held.push(resolve) === 2 && held.forEach((each) => each()));
    const statuses = (await Promise.all(replicas.map(({ post }) => post(a))))
      .map(({ status }) => status)
      .sort();
    expect(["200,429", "429,429"]).toContain(statuses.join());
    expect(await backend.contents()).toHaveLength(statuses.includes(200) ? 2 : 1);
  });

  test("is listed over several pages, without the objects of other programs", async () => {
    const { faults, backend } = await faultyBucket();
    const store = await S3Store.open({ ...backend.settings, pageSize: 2 }, silentLogger);
    await backend.put(`another-install/_tenant_/a/${randomUUID()}`, "x");
    await inParallel(range(0, 4), 4, () => backend.put(`_tenant_/a/${randomUUID()}`, "x"));
    let pages = 0;
    faults.now = () => void pages++;
    expect([(await store.list()).length, pages]).toEqual([4, 3]);
  });
});

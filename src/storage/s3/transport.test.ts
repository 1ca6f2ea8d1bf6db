/**
 * Tests TLS and proxies for S3. The service runs as a separate process, because Node reads
 * NODE_EXTRA_CA_CERTS at startup.
 */

import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, request, type IncomingMessage } from "node:http";
import { connect, type AddressInfo, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { serverCertificate } from "../../../test/support/certificates.ts";
import { ROOT, scratch } from "../../../test/support/commands.ts";
import { bucketBackend, minioProgram, sharedMinio } from "../../../test/support/storage/backends.ts";
import { storageClient, tenant } from "../../../test/support/storage/service.ts";
import { sha256 } from "../../base/data.ts";
import { PART_BYTES } from "./multipart.ts";

vi.setConfig({ testTimeout: 180_000 });
const minio = sharedMinio();
const files = scratch();
afterAll(() => files.remove());
/**
 * Only the test's proxy resolves this name. The usual names of loopback cannot be used, because they bypass
 * proxies.
 */
const PROXIED = "s3.localhost";
const { root, cert, key } = await serverCertificate("127.0.0.1", PROXIED);
const TRUSTING = { NODE_EXTRA_CA_CERTS: files.file("ca.crt", root) };

async function hostOf(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

function joinTo(port: string, socket: Socket): void {
  const far = connect(Number(port), "127.0.0.1").on("error", () => socket.destroy());
  socket
    .on("error", () => far.destroy())
    .pipe(far)
    .pipe(socket);
}

/** Returns an endpoint for MinIO that has a certificate from a private CA. */
async function secureEndpoint(): Promise<string> {
  return `https://${await hostOf(createTlsServer({ cert, key }, (socket) => joinTo(new URL(minio().url).port, socket)))}`;
}

/** Starts a proxy that connects to loopback, whatever host is requested. */
async function startProxy() {
  const seen: string[] = [];
  const note = ({ method, headers }: IncomingMessage) =>
    seen.push(`${method} ${atob(headers["proxy-authorization"]?.slice(6) ?? "")}`);
  const server = createServer((incoming, response) => {
    note(incoming);
    const [{ method, headers }, { port, pathname, search }] = [incoming, new URL(incoming.url!)];
    const onward = { host: "127.0.0.1", port, path: pathname + search, method, headers };
    incoming.pipe(
      request(onward, (upstream) =>
        upstream.pipe(response.writeHead(upstream.statusCode!, upstream.headers)),
      ),
    );
  }).on("connect", (incoming: IncomingMessage, socket: Socket) => {
    note(incoming);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    joinTo(incoming.url!.split(":")[1]!, socket);
  });
  return { seen, url: `http://ada:sesame@${await hostOf(server)}` };
}

/** Returns what the service wrote to standard error. If the service does not start, it throws that text. */
async function roundTrip(endpoint: string, env: NodeJS.ProcessEnv): Promise<string> {
  const args = ["--import", "tsx", join(ROOT, "test/support/storage/process.ts")];
  const child = spawn(process.execPath, [...args, JSON.stringify(bucketBackend(endpoint).settings)], {
    cwd: ROOT,
    env,
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  let errors = "";
  child.stderr.on("data", (chunk) => (errors += String(chunk)));
  const [line] = (await Promise.race([once(child.stdout, "data"), once(child, "close")])) as unknown[];
  if (!Buffer.isBuffer(line)) throw new Error(errors);

  const { upload, digestOf } = storageClient(`http://127.0.0.1:${/\d+/.exec(String(line))?.[0]}`);
  const content = randomBytes(PART_BYTES + 1);
  expect(await digestOf(tenant("a"), await upload(tenant("a"), content))).toBe(sha256(content));
  return errors;
}

describe.skipIf(!minioProgram)("S3", () => {
  test("behind a private CA works once that is trusted, with no warning", async () => {
    const endpoint = await secureEndpoint();
    await expect(roundTrip(endpoint, {})).rejects.toThrow("set NODE_EXTRA_CA_CERTS");
    expect(await roundTrip(endpoint, TRUSTING)).toBe("");
  });

  test("is reached through HTTPS_PROXY, unless it is exempt", async () => {
    const [endpoint, { seen, url }] = [await secureEndpoint(), await startProxy()];
    await roundTrip(endpoint, { ...TRUSTING, HTTPS_PROXY: url });
    expect(seen).toEqual([]);
    await roundTrip(endpoint.replace("127.0.0.1", PROXIED), { ...TRUSTING, HTTPS_PROXY: url });
    expect(new Set(seen)).toEqual(new Set(["CONNECT ada:sesame"]));
  });

  test("over plain HTTP is reached through HTTP_PROXY", async () => {
    const { seen, url } = await startProxy();
    await roundTrip(minio().url.replace("127.0.0.1", PROXIED), { HTTP_PROXY: url });
    expect(seen).toEqual(expect.arrayContaining(["PUT ada:sesame", "GET ada:sesame"]));
  });
});

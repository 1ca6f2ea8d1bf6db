import { createPrivateKey, randomBytes, randomUUID, X509Certificate } from "node:crypto";
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import zlib from "node:zlib";
import { SignJWT } from "jose";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { scratch, succeed, words } from "../../../test/support/commands.ts";
import type { RunningServer } from "../../../test/support/program.ts";
import {
  loginRequiredConfig,
  ENCODED_LOGIN,
  pusher,
  REGISTRY_PROGRAM,
  startRegistry,
  tarOf,
  type Entries,
} from "../../../test/support/registry.ts";
import { sha256 } from "../../base/data.ts";
import { listen, sendJson, type Handler } from "../../base/http-server.ts";
import { silentLogger } from "../../base/log.ts";
import { ARCHITECTURE } from "./manifest.ts";
import { pull, type PullOptions } from "./pull.ts";
import { parseReference } from "./reference.ts";

const files = scratch();
afterAll(() => files.remove());

/** Pulls an image, and returns each file's content and each link's target. */
async function pulled(
  image: string,
  { credentials = [], ...order }: Partial<PullOptions> & { credentials?: string[] } = {},
) {
  const into = join(files.dir, randomUUID());
  const access = { credentials, insecure: [], signal: new AbortController().signal };
  await pull({ image: parseReference(image), into, ...order }, access).finally(() =>
    expect(existsSync(`${into}.layers`)).toBe(false),
  );
  const entries = readdirSync(into, { recursive: true, withFileTypes: true }).filter(
    (each) => !each.isDirectory(),
  );
  return Object.fromEntries(
    entries.map((entry) => {
      const path = join(entry.parentPath, entry.name);
      const mark = entry.isFile() && statSync(path).mode & 0o100 ? "*" : "";
      return [
        relative(into, path) + mark,
        entry.isFile() ? readFileSync(path, "utf8") : `-> ${readlinkSync(path)}`,
      ];
    }),
  );
}

const { zstdCompressSync } = zlib as { zstdCompressSync?: (plain: Buffer) => Buffer };
const failure = (reason: string, text: string) => ({ reason, message: expect.stringContaining(text) });
const symlink = (linkname: string) => ({ type: "symlink", linkname }) as const;
const hardLink = (linkname: string) => ({ type: "link", linkname }) as const;
const blobFile = (digest: string) =>
  join(files.dir, "registry/docker/registry/v2/blobs/sha256", digest.slice(7, 9), digest.slice(7), "data");

describe.runIf(REGISTRY_PROGRAM)("a real registry (needs docker-registry or REGISTRY_PROGRAM)", () => {
  let open: RunningServer;
  let push: ReturnType<typeof pusher>;
  const [key, certificate] = [join(files.dir, "key.pem"), join(files.dir, "certificate.pem")];
  const HELLO = { "index.js": "hello" };

  const imageOf = async (...layers: (Entries | Buffer)[]) =>
    `${open.host}/shop@${(await push.image("newest", ...layers)).digest}`;

  async function another(config: Parameters<typeof startRegistry>[1]): Promise<string> {
    const registry = await startRegistry(files, config);
    onTestFinished(registry.stop);
    return `${registry.host}/shop:hello`;
  }

  async function serve(handler: Handler): Promise<string> {
    const listener = await listen({ host: "127.0.0.1", port: 0 }, handler, silentLogger);
    onTestFinished(() => listener.close(0));
    return `http://127.0.0.1:${listener.port}`;
  }

  beforeAll(async () => {
    open = await startRegistry(files);
    push = pusher(open.host, "shop");
    await push.image("hello", HELLO);
    await succeed(
      words(`openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout ${key} -out ${certificate}`),
    );
    return open.stop;
  }, 60_000);

  test("compressed and uncompressed layers are merged, and whiteouts hide only lower layers", async () => {
    const image = await imageOf(
      { "./kept": "1", changed: "1", gone: "1", "tree/gone": "1", "opaque/gone": "1", "was-file": "1" },
      await tarOf({
        changed: "2",
        ".wh.gone": "",
        ".wh.tree": "",
        "opaque/new": "2",
        "opaque/.wh..wh..opq": "",
      }),
      { "was-file/größe": "3", "/run": { mode: 0o4700 }, pipe: { type: "fifo" }, twin: hardLink("kept") },
    );
    expect(await pulled(image)).toEqual({
      kept: "1",
      twin: "1",
      changed: "2",
      "opaque/new": "2",
      "was-file/größe": "3",
      "run*": "",
    });
  });

  test("zstd is read if Node.js supports it, and is named in the error otherwise", async () => {
    const result = pulled(
      await imageOf(zstdCompressSync?.(await tarOf(HELLO)) ?? Buffer.from("28b52ffd", "hex")),
    );
    if (zstdCompressSync) expect(await result).toEqual(HELLO);
    else await expect(result).rejects.toMatchObject(failure("ImageInvalid", "zstd"));
  });

  test.runIf(zstdCompressSync)("every frame of a zstd layer is read", async () => {
    const content = { a: "1", large: randomBytes(200_000).toString("hex"), z: "3" };
    const tar = await tarOf(content);
    const skipped = Buffer.from("502a4d1803000000010203", "hex");
    // The first frame ends at an entry boundary, so that it looks like a complete archive.
    const frames = [tar.subarray(0, 1024), tar.subarray(1024, 300_000), tar.subarray(300_000)].flatMap(
      (part) => [zstdCompressSync!(part), skipped],
    );
    for (const layer of [frames, [skipped, ...frames]])
      expect(await pulled(await imageOf(Buffer.concat(layer)))).toEqual(content);
    for (const layer of [frames.slice(0, 3), [frames[0]!, frames[2]!.subarray(0, 99_000)], [...frames, tar]])
      await expect(pulled(await imageOf(Buffer.concat(layer)))).rejects.toMatchObject({
        reason: "ImageInvalid",
      });
  });

  test("a sub-path becomes the root, and keeps its links", async () => {
    const image = await imageOf({
      "bin/sh": symlink("/bin/busybox"),
      "application/other": "x",
      "app/lib/tool": "tool",
      "app/.bin/near": symlink("../lib/tool"),
      "app/.bin/far": symlink("/app/lib/tool"),
    });
    expect(await pulled(image, { subPath: "/app/" })).toEqual({
      "lib/tool": "tool",
      ".bin/near": "-> ../lib/tool",
      ".bin/far": "-> ../lib/tool",
    });
  });

  test("a link neither points out of the folder nor is written through", async () => {
    const outside = files.file("outside/file", "untouched");
    const image = await imageOf(
      { through: symlink(join(outside, "..")), over: symlink(outside), "a/up": symlink("../../../x") },
      { "through/file": "inside", over: "inside" },
    );
    expect(await pulled(image)).toEqual({ "through/file": "inside", over: "inside", "a/up": "-> ../x" });
    expect(readFileSync(outside, "utf8")).toBe("untouched");
  });

  test.each<[string, Entries | Buffer, Partial<PullOptions>]>([
    ["leads out", { "a/../../escaped": "x" }, {}],
    ["leads out", { a: hardLink("../outside/file") }, {}],
    ["leads out", HELLO, { subPath: "../x" }],
    ["link to something outside /app", { "app/a": symlink("../secret") }, { subPath: "app" }],
    ["link to something outside /app", { secret: "x", "app/a": hardLink("secret") }, { subPath: "app" }],
    ["no folder /index.js", HELLO, { subPath: "index.js" }],
    ["unpacks to more", { big: "0".repeat(9000) }, { limits: { bytes: 5000, entries: 9 } }],
    ["more than 1 entries", { a: "", b: "" }, { limits: { bytes: 9000, entries: 1 } }],
    ["more than 9 entries", { [`${"a/".repeat(9)}file`]: "" }, { limits: { bytes: 9000, entries: 9 } }],
    ["more than 8 entries", { a: symlink("b/".repeat(1500)) }, { limits: { bytes: 9000, entries: 8 } }],
    ["tar", Buffer.from("no archive ".repeat(100)), {}],
    ["unexpected end", zlib.gzipSync(Buffer.alloc(9000)).subarray(0, 20), {}],
  ])("an image is rejected: %s", async (message, layer, order) => {
    await expect(pulled(await imageOf(layer), order)).rejects.toMatchObject(failure("ImageInvalid", message));
  });

  test("an index resolves to this platform's image, or to its only image", async () => {
    const variant = async (os: string, architecture: string) => ({
      ...(await push.image("newest", { for: architecture })),
      platform: { os, architecture },
    });
    const [ours, mips, sparc, attestation] = [
      await variant("linux", ARCHITECTURE),
      await variant("linux", "mips"),
      await variant("linux", "sparc"),
      await variant("unknown", "unknown"),
    ];
    const through = async (...manifests: object[]) =>
      pulled(`${open.host}/shop@${(await push.index("index", manifests)).digest}`);
    expect(await through(mips, ours)).toEqual({ for: ARCHITECTURE });
    expect(await through(attestation, mips)).toEqual({ for: "mips" });
    await expect(through(mips, sparc)).rejects.toMatchObject(failure("ImageInvalid", "no variant"));
  });

  test("a digest still resolves to the same image after its tag moves", async () => {
    const { digest } = await push.image("moving", { version: "1" });
    await push.image("moving", { version: "2" });
    const tagged = `${open.host}/shop:moving`;
    expect([await pulled(tagged), await pulled(tagged, { image: parseReference(tagged, digest) })]).toEqual([
      { version: "2" },
      { version: "1" },
    ]);
    await expect(pulled(`${open.host}/shop:absent`)).rejects.toMatchObject(
      failure("ImageNotFound", "absent"),
    );
  });

  test("a layer or manifest that does not match its digest is rejected", async () => {
    const layer = await tarOf({ a: "honest" });
    const image = await imageOf(layer);
    writeFileSync(blobFile(`sha256:${sha256(layer)}`), await tarOf({ a: "forged" }));
    await expect(pulled(image)).rejects.toMatchObject(failure("ChecksumMismatch", sha256(layer)));

    const [honest, forged] = [await push.image("a", { b: "honest" }), await push.image("b", { b: "forged" })];
    const index = await push.index("both", [honest]);
    writeFileSync(blobFile(honest.digest), readFileSync(blobFile(forged.digest)));
    for (const { digest } of [honest, index])
      await expect(pulled(`${open.host}/shop@${digest}`)).rejects.toMatchObject(
        failure("ChecksumMismatch", honest.digest),
      );
  });

  test("all credentials are tried, and none are sent to another host after a redirect", async () => {
    const seen: unknown[] = [];
    const baseurl = await serve(({ url = "", headers }, response) => {
      seen.push(headers.authorization);
      response.end(readFileSync(join(files.dir, "registry", url)));
    });
    const middleware = { storage: [{ name: "redirect", options: { baseurl } }] };
    const image = await another({ ...loginRequiredConfig(files), middleware });
    const wrong = btoa("ada:wrong");
    for (const credentials of [[], [wrong]])
      await expect(pulled(image, { credentials })).rejects.toMatchObject(failure("ImagePullDenied", "401"));
    expect(await pulled(image, { credentials: [wrong, ENCODED_LOGIN] })).toEqual(HELLO);
    expect(seen).toEqual([undefined]);
  });

  test("a redirect target cannot ask for the credentials", async () => {
    const seen: unknown[] = [];
    const baseurl: string = await serve(({ url, headers }, response) => {
      seen.push([url?.split("/")[1], headers.authorization]);
      response.writeHead(401, { "www-authenticate": `Bearer realm="${baseurl}/token"` }).end();
    });
    const image = await another({ middleware: { storage: [{ name: "redirect", options: { baseurl } }] } });
    await expect(pulled(image, { credentials: [ENCODED_LOGIN] })).rejects.toThrow("401");
    expect(seen).toEqual([["docker", undefined]]);
  });

  test("credentials are exchanged for a token once, and a public image needs none", async () => {
    let [isPublic, issued] = [false, 0];
    const realm = await serve(async ({ url = "", headers }, response) => {
      const query = new URL(url, "http://realm").searchParams;
      const isKnown = headers.authorization === `Basic ${ENCODED_LOGIN}`;
      if (headers.authorization && !isKnown) return sendJson(response, 401, {});
      const [type, name, action] = query.get("scope")!.split(":");
      const x5c = [new X509Certificate(readFileSync(certificate)).raw.toString("base64")];
      const token = await new SignJWT({
        access: isKnown || isPublic ? [{ type, name, actions: [action] }] : [],
      })
        .setProtectedHeader({ alg: "RS256", x5c })
        .setIssuer("issuer")
        .setAudience(query.get("service")!)
        .setExpirationTime("10m")
        .sign(createPrivateKey(readFileSync(key)));
      issued++;
      sendJson(response, 200, { token });
    });
    const image = await another({
      auth: { token: { realm, service: "the registry", issuer: "issuer", rootcertbundle: certificate } },
    });
    expect([await pulled(image, { credentials: [ENCODED_LOGIN] }), issued]).toEqual([HELLO, 1]);
    await expect(pulled(image)).rejects.toMatchObject(failure("ImagePullDenied", "imagePullSecrets"));
    isPublic = true;
    expect(await pulled(image, { credentials: [btoa("ada:expired")] })).toEqual(HELLO);
  });

  test("the error names a registry that is down or has an untrusted certificate", async () => {
    await expect(pulled(await another({ http: { tls: { certificate, key } } }))).rejects.toMatchObject(
      failure("RegistryUnavailable", "self-signed certificate"),
    );
    const gone = await startRegistry(files);
    await gone.stop();
    await expect(pulled(`${gone.host}/shop`)).rejects.toMatchObject(
      failure("RegistryUnavailable", gone.host),
    );
  });
});

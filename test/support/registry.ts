/** Runs the CNCF's registry server, and pushes images to it. */

import { gzipSync } from "node:zlib";
import { pack, type Header } from "tar-stream";
import { sha256 } from "../../src/base/data.ts";
import { readLimited } from "../../src/base/streams.ts";
import { onPath } from "../../src/local/paths.ts";
import type { Scratch } from "./commands.ts";
import { serveProgram } from "./program.ts";

/** The program is in Debian's package `docker-registry`. Without it, the tests that need it are skipped. */
export const REGISTRY_PROGRAM = process.env.REGISTRY_PROGRAM ?? (await onPath("docker-registry"))[0];

export const LOGIN = { username: "ada", password: "open:sesame" };
export const ENCODED_LOGIN = btoa(`${LOGIN.username}:${LOGIN.password}`);
const BCRYPTED = "$2b$04$Q1q.5d1m/kJmJZ7.S1a4j.rjmYV37iVSmSx69l8sxQQfSIfaB9dwK";

/** Returns the registry settings that require `LOGIN`. */
export const loginRequiredConfig = (files: Scratch) => ({
  auth: { htpasswd: { realm: "test", path: files.file("htpasswd", `${LOGIN.username}:${BCRYPTED}\n`) } },
});

/** Starts a registry. Registries that are started with the same `files` have the same images. */
export function startRegistry(
  files: Scratch,
  { http, ...config }: { http?: object; auth?: object; middleware?: object } = {},
  address = "127.0.0.1",
) {
  return serveProgram((port) => {
    const storage = { filesystem: { rootdirectory: `${files.dir}/registry` } };
    const settings = { version: "0.1", storage, http: { addr: `${address}:${port}`, ...http }, ...config };
    return {
      command: [REGISTRY_PROGRAM!, "serve", files.file(`registry-${port}.yaml`, JSON.stringify(settings))],
    };
  }, address);
}

/** The entries of a tar file by name. Each is a file's content or a tar header. */
export type Entries = Record<string, string | Partial<Header>>;

export function tarOf(entries: Entries): Promise<Buffer> {
  const tar = pack();
  for (const [name, entry] of Object.entries(entries)) {
    if (typeof entry === "string") tar.entry({ name }, entry);
    else tar.entry({ name, ...entry }, "");
  }
  tar.finalize();
  return readLimited(tar as AsyncIterable<Buffer>);
}

const OCI = "application/vnd.oci.image";

const describe = (mediaType: string, content: Buffer) => ({
  mediaType,
  digest: `sha256:${sha256(content)}`,
  size: content.length,
});

/** Returns functions that push to a repository. The registry must require no login, or accept `LOGIN`. */
export function pusher(host: string, repository: string) {
  const send = async (method: string, url: string | URL, type?: string, body?: Buffer) => {
    const headers = { authorization: `Basic ${ENCODED_LOGIN}`, ...(type && { "content-type": type }) };
    const response = await fetch(new URL(url, `http://${host}/v2/${repository}/`), { method, headers, body });
    const text = await response.text();
    if (!response.ok) throw new Error(`The registry returned ${response.status}: ${text}`);
    return response;
  };
  const blob = async (mediaType: string, content: Buffer) => {
    const upload = new URL((await send("POST", "blobs/uploads/")).headers.get("location")!);
    upload.searchParams.set("digest", describe(mediaType, content).digest);
    await send("PUT", upload, "application/octet-stream", content);
    return describe(mediaType, content);
  };
  const manifest = async (tag: string, mediaType: string, fields: object) => {
    const content = Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...fields }));
    await send("PUT", `manifests/${tag}`, mediaType, content);
    return describe(mediaType, content);
  };
  return {
    /** Pushes an image. A layer that is given as a Buffer is uploaded unchanged. */
    image: async (tag: string, ...contents: (Entries | Buffer)[]) => {
      const layers = [];
      for (const each of contents)
        layers.push(
          await blob(`${OCI}.layer.v1.tar+gzip`, Buffer.isBuffer(each) ? each : gzipSync(await tarOf(each))),
        );
      const config = await blob(`${OCI}.config.v1+json`, Buffer.from("{}"));
      return manifest(tag, `${OCI}.manifest.v1+json`, { config, layers });
    },
    index: (tag: string, manifests: object[]) => manifest(tag, `${OCI}.index.v1+json`, { manifests }),
  };
}

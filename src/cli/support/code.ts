/** Turns the flags that name code into the archives of a Package. */
import { mkdtemp, readFile, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Archive, Package } from "../../api/kinds.ts";
import { LITERAL_LIMIT } from "../../api/names.ts";
import { codeOf, messageOf, UserError } from "../../base/errors.ts";
import { HttpError } from "../../base/http-server.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { isZip } from "../../base/zip-magic.ts";
import { sha256Of, upload } from "../../fetcher/upload.ts";
import { repeated, text, toggle, type Values } from "./flags.ts";
import type { Connection } from "./session.ts";
import { storageOf, storageRefusal } from "./install.ts";

export const CODE = {
  code: text("one file, or its URL, to run as it is"),
  deployarchive: repeated(text("a zip or its URL, or files, folders and globs to zip", "deploy")),
  deploychecksum: text("the SHA-256 of the deployment URL's content"),
  sourcearchive: repeated(text("as --deployarchive, but to be built", "source", "src")),
  srcchecksum: text("the SHA-256 of the source URL's content"),
  insecure: toggle("store a URL without a checksum"),
  oci: text("an OCI image that holds the code"),
  buildcmd: text("the command that builds the source"),
};

type Code = Pick<Package["spec"], "source" | "deployment">;

/** Gives `undefined` if no flag names any code. */
export async function codeFrom(
  flags: Values<typeof CODE>,
  connection: Connection,
): Promise<Code | undefined> {
  const { code, deployarchive, sourcearchive, oci, insecure = false } = flags;
  if ([code, deployarchive, oci].filter(Boolean).length > 1 || (oci && sourcearchive)) {
    throw new UserError("Give only one of --code, --deployarchive and --oci.");
  }
  if (oci) return { source: undefined, deployment: { type: "oci", oci: { image: oci } } };

  const deploy = code ? [code] : deployarchive;
  if (!deploy && !sourcearchive) return undefined;
  return {
    deployment:
      deploy && (await archiveOf(deploy, { connection, insecure, sum: flags.deploychecksum, zip: !code })),
    source:
      sourcearchive &&
      (await archiveOf(sourcearchive, { connection, insecure, sum: flags.srcchecksum, zip: true })),
  };
}

interface Packing {
  connection: Connection;
  insecure: boolean;
  sum: string | undefined;
  zip: boolean;
}

async function archiveOf(inputs: string[], packing: Packing): Promise<Archive> {
  const [first = ""] = inputs;
  if (inputs.some((input) => /^https?:\/\//.test(input))) {
    if (inputs.length > 1) throw new UserError("A URL cannot be combined with other inputs. Give it alone.");
    const sum = packing.sum ?? (packing.insecure ? undefined : await checksumOfUrl(first));
    return { type: "url", url: first, checksum: sum ? { type: "sha256", sum } : undefined };
  }
  try {
    return await (packing.zip ? fromZipped(inputs, packing.connection) : fromFile(first, packing.connection));
  } catch (error) {
    const path = error instanceof Error && "path" in error ? String(error.path) : first;
    if (codeOf(error) === "ENOENT")
      throw new UserError(`${path} does not exist. Paths count from ${process.cwd()}.`);
    if (codeOf(error) === "EACCES") throw new UserError(`You may not read ${path}.`);
    throw error;
  }
}

async function fromZipped(inputs: string[], connection: Connection): Promise<Archive> {
  const [{ expand }, { zipFiles }] = await Promise.all([import("./globs.ts"), import("../../base/zip.ts")]);
  const paths = await expand(inputs);
  const [only = ""] = paths;
  if (paths.length === 1 && (await stat(only)).isFile() && (await isZip(only)))
    return fromFile(only, connection);

  const dir = await mkdtemp(join(tmpdir(), "clad-"));
  try {
    await zipFiles(paths, join(dir, "code.zip"));
    return await fromFile(join(dir, "code.zip"), connection);
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
}

async function fromFile(path: string, connection: Connection): Promise<Archive> {
  const found = await stat(path);
  if (found.isDirectory())
    throw new UserError(`${path} is a folder. Deploy its content with --deployarchive '${join(path, "*")}'.`);
  if (found.size >= LITERAL_LIMIT) return stored(connection, path, found.size);
  const literal = await readFile(path, "base64");
  if (!literal) throw new UserError(`${path} is empty. Save the code into it first.`);
  return { type: "literal", literal };
}

async function stored(connection: Connection, path: string, size: number): Promise<Archive> {
  const storage = await storageOf(connection);
  const archive = await upload(storage, path, size).catch((error: unknown) => {
    throw error instanceof HttpError
      ? storageRefusal(error.status, error.message, storage.controlPlane)
      : error;
  });
  return { type: "url", ...archive };
}

async function checksumOfUrl(url: string): Promise<string> {
  return withDeadline(10 * MINUTE, undefined, async (signal) => {
    const response = await fetch(url, { signal });
    if (!response.ok || !response.body) throw new Error(`it answered ${response.status}`);
    return sha256Of(response.body);
  }).catch((error: unknown) => {
    const cause = codeOf(error) ?? messageOf(error);
    throw new UserError(
      `Cannot download ${url} to take its checksum (${cause}). Check it, or pass --deploychecksum or --insecure.`,
    );
  });
}

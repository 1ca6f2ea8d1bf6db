/** Turns the code flags, such as `--code` and `--src`, into the archives of a Package. */

import { mkdtemp, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Environments, type Archive, type Environment, type Package } from "../../api/kinds.ts";
import { LITERAL_LIMIT } from "../../api/names.ts";
import { errorCodeOf, messageOf, UserError } from "../../base/errors.ts";
import { limited, TooLargeError } from "../../base/streams.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { isZip } from "../../base/is-zip.ts";
import { MAX_DOWNLOAD_BYTES } from "../../fetcher/limits.ts";
import { sha256Of } from "../../fetcher/upload.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { checkArchive } from "./checks.ts";
import { prepareFile } from "./code-file.ts";
import { requireArchiveSize, LARGE_FILES_HINT } from "./size-limit.ts";
import { repeated, text, toggle, type Values } from "../framework/flags.ts";
import type { Connection } from "../framework/context.ts";
import { contentAt, shownUrl, uploadFile } from "../client/storage.ts";

export const CODE = {
  code: text("a single file, or its URL; TypeScript, and JavaScript with imports, is bundled"),
  deployarchive: repeated(
    text("code that is ready to run: a zip file, its URL, or files, folders and globs to zip", "deploy"),
  ),
  deploychecksum: text("the SHA-256 checksum of the file at the URL in --code or --deployarchive"),
  sourcearchive: repeated(
    text("source code to build, in the same forms as --deployarchive", "source", "src"),
  ),
  srcchecksum: text("the SHA-256 checksum of the file at the URL in --sourcearchive"),
  insecure: toggle("save a URL without a checksum, so that its content is not verified"),
  oci: text("an OCI image that contains the code"),
  buildcmd: text("the command that builds the source code"),
};

export type Code = Pick<Package["spec"], "source" | "deployment">;

/** The flag that has named an archive's files. `code` names one file, which is not zipped. */
export type CodeFlag = "code" | "deploy" | "src";

/** Makes an archive from local files, for the Environment with the name `env`. */
export type Packer = (inputs: string[], flag: CodeFlag, env?: string) => Promise<Archive>;

export function hasCodeFlags(flags: Partial<Values<typeof CODE>>): boolean {
  return Boolean(flags.code ?? flags.deployarchive ?? flags.sourcearchive ?? flags.oci);
}

/** Returns the archives that the flags describe, or `undefined` if no flag names any code. */
export async function codeFrom(
  flags: Partial<Values<typeof CODE>> & { env?: string },
  pack: Packer,
  env = flags.env,
): Promise<Code | undefined> {
  const { code, deployarchive, sourcearchive, oci } = flags;
  if ([code, deployarchive, oci].filter(Boolean).length > 1 || (oci && sourcearchive)) {
    throw new UserError("Give only one of --code, --deployarchive and --oci.");
  }
  if (oci) return { source: undefined, deployment: { type: "oci", oci: { image: oci } } };

  const archiveOf = async (inputs: string[], flag: CodeFlag): Promise<Archive> => {
    if (!inputs.some((input) => /^https?:\/\//.test(input))) return pack(inputs, flag, env);
    const [url = "", ...others] = inputs;
    if (others.length > 0)
      throw new UserError("A URL cannot be combined with other inputs. Give only the URL.");
    const sumFlag = flag === "src" ? "srcchecksum" : "deploychecksum";
    const sum =
      flags[sumFlag]?.toLowerCase() ??
      (flags.insecure ? undefined : await checksumOfUrl(url, `--${sumFlag}`));
    return { type: "url", url, checksum: sum ? { type: "sha256", sum } : undefined };
  };

  const deploy = code ? [code] : deployarchive;
  if (!deploy && !sourcearchive) return undefined;
  return {
    deployment: deploy && (await archiveOf(deploy, code ? "code" : "deploy")),
    source: sourcearchive && (await archiveOf(sourcearchive, "src")),
  };
}

/** Returns a packer that embeds small archives in their Package, and uploads large ones to storage. */
export function packerFor(connection: Connection): Packer {
  const fromFile = async (path: string): Promise<Archive> =>
    (await literalOf(path)) ?? { type: "url", ...(await uploadFile(connection, path)) };

  const fromCode = async (path: string, env: Environment | undefined) => {
    const { text } = await prepareFile(path, env);
    if (text === undefined) return fromFile(path);
    return withTempDir(async (dir) => {
      await writeFile(join(dir, "code"), text);
      return fromFile(join(dir, "code"));
    });
  };

  const fromZipped = async (inputs: string[], isSource: boolean, env: Environment | undefined) => {
    const [{ expand }, packing] = await Promise.all([import("./globs.ts"), import("./zip.ts")]);
    const matches = await expand(inputs);
    const selection = await packing.select(matches, ".", { isSource });
    const only = matches.length === 1 ? (matches[0]?.path ?? "") : "";
    if (only && selection.entries.size === 1 && (await stat(only)).isFile() && isZip(only))
      return fromFile(only);
    await checkArchive(selection.entries, env);
    return withTempDir(async (dir) => {
      await packing.zip(selection, join(dir, "code.zip"));
      return fromFile(join(dir, "code.zip"));
    });
  };
  return async (inputs, flag, name) => {
    const { kube, namespace } = connection;
    // A user may have the right to write Packages, but not to read Environments.
    const env = name ? await kube.get(Environments, { namespace, name }).catch(ignoreStatus(403)) : undefined;
    return flag === "code" ? fromCode(inputs[0] ?? "", env) : fromZipped(inputs, flag === "src", env);
  };
}

/** Runs `work` in a temporary directory, which is deleted afterwards. */
export async function withTempDir<T>(work: (dir: string) => Promise<T>): Promise<T> {
  const dir = await mkdtemp(join(tmpdir(), "clad-"));
  return work(dir).finally(() => rm(dir, { recursive: true, force: true }));
}

/**
 * Returns a file as an archive that is embedded in its Package, or `undefined` if the file is too large for
 * that. It throws if the file is too large even for storage.
 */
export async function literalOf(path: string): Promise<Archive | undefined> {
  const stats = await stat(path);
  if (stats.isDirectory())
    throw new UserError(`${path} is a folder. Deploy its content with --deployarchive '${join(path, "*")}'.`);
  requireArchiveSize(path);
  if (stats.size >= LITERAL_LIMIT) return undefined;
  const literal = await readFile(path, "base64");
  if (!literal) throw new UserError(`${path} is empty. Save the code into it first.`);
  return { type: "literal", literal };
}

async function checksumOfUrl(url: string, flag: string): Promise<string> {
  const hashContent = async (signal: AbortSignal) =>
    sha256Of(limited(await contentAt(url, signal), MAX_DOWNLOAD_BYTES));
  return withDeadline(10 * MINUTE, undefined, hashContent).catch((error: unknown) => {
    if (error instanceof TooLargeError)
      throw new UserError(`${shownUrl(url)} has ${error.message}. ${LARGE_FILES_HINT}`);
    const cause =
      error instanceof UserError
        ? error.message
        : `Cannot download ${shownUrl(url)} (${errorCodeOf(error) ?? messageOf(error)}).`;
    throw new UserError(
      `${cause} clad downloads the file to compute its checksum. Check the URL, or pass ${flag} or --insecure.`,
    );
  });
}

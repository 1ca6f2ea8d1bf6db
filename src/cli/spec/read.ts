/** Reads a spec directory, and validates each document separately. */

import { readFile, stat } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import ignore from "ignore";
import { glob } from "tinyglobby";
import type { z } from "zod";
import { CanaryConfigs, FissionTenants } from "../../api/kinds.ts";
import { API_VERSION, GROUP } from "../../api/names.ts";
import { isRecord } from "../../base/data.ts";
import { ignoreMissing, UserError } from "../../base/errors.ts";
import {
  SPEC_KINDS,
  type Diagnostics,
  type FieldPath,
  type SpecSource,
  type SpecObject,
  type Specs,
} from "./model.ts";
import { DEPLOYMENT_CONFIG, deploymentConfig, SPEC_SCHEMAS, UPLOAD_SPEC, uploadSpec } from "./schemas.ts";
import { suggestion } from "./suggest.ts";
import { normalize } from "./normalize.ts";
import { decodeText } from "../../base/decode-text.ts";
import { readYaml, type YamlFile, type YamlItem } from "./yaml-file.ts";

export interface SpecLocation {
  specdir?: string;
  specignore?: string;
}

export const DEFAULT_SPECDIR = "specs";

/** Temporary files that macOS and Emacs create next to a file, with the same extension. */
const TEMPORARY_FILES = ["._*", ".\\#*"];

export async function specFiles({ specdir = DEFAULT_SPECDIR, specignore }: SpecLocation): Promise<string[]> {
  if (!(await stat(specdir).catch(ignoreMissing))?.isDirectory())
    throw new UserError(
      `There is no spec directory ${specdir}. Run "clad spec init", or name one with --specdir.`,
    );
  const rules =
    specignore && isAbsolute(specignore) ? specignore : join(specdir, specignore ?? ".specignore");
  const reading = readFile(rules).then(decodeText);
  const ignored = ignore({ ignorecase: false })
    .add(TEMPORARY_FILES)
    .add((await (specignore ? reading : reading.catch(ignoreMissing))) ?? "");
  const names = await glob("**/*.{yaml,yml}", { cwd: specdir, dot: true, caseSensitiveMatch: false });
  return ignored
    .filter(names)
    .sort()
    .map((name) => join(specdir, name));
}

export async function readSpecs(
  location: SpecLocation,
  diagnostics: Diagnostics,
): Promise<Specs & { files: YamlFile[] }> {
  const { specdir: dir = DEFAULT_SPECDIR } = location;
  const files = [];
  for (const path of await specFiles(location)) files.push(await readYaml(path, diagnostics));
  const documents = files.flatMap(({ items }) =>
    items.flatMap((item) => readDocument(item, diagnostics) ?? []),
  );
  const ofKind = (kind: string) => documents.filter((document) => document.kind === kind);

  const [config, ...others] = ofKind(DEPLOYMENT_CONFIG);
  for (const { source } of others.filter(({ fields }) => !isDeepStrictEqual(fields, config?.fields)))
    diagnostics.error(source, ["uid"], `${config?.source.file} has another DeploymentConfig. Keep one.`);
  // Stop at errors now. Otherwise each reference to an unreadable document would be reported as another
  // error.
  diagnostics.flush();
  if (!config) throw new UserError(`${dir} has no DeploymentConfig. Run "clad spec init --specdir ${dir}".`);

  return {
    dir,
    files,
    deployment: deploymentConfig.parse(config.fields),
    uploads: ofKind(UPLOAD_SPEC).map(({ fields, source }) => ({ ...uploadSpec.parse(fields), source })),
    entries: SPEC_KINDS.flatMap((kind) =>
      ofKind(kind.kind).map(({ fields, source }) => ({
        kind,
        object: fields as unknown as SpecObject,
        source,
      })),
    ),
  };
}

function readDocument(source: YamlItem, diagnostics: Diagnostics) {
  const kind = kindOf(source, diagnostics);
  if (!kind) return undefined;
  const fields = normalize(kind, source.value, {
    typedAt: (path) => source.typedAt(path),
    onError: (path, message) => diagnostics.error(source, path, message),
    onUnknownField: (path, known) =>
      diagnostics.strictError(
        source,
        path,
        `${kind} has no such field. ${suggestion(String(path.at(-1)), known)}`,
      ),
  });
  for (const { path, message } of schemaErrors(kind, fields)) diagnostics.error(source, path, message);
  return { kind, fields, source };
}

export function schemaErrors(kind: string, fields: unknown): { path: FieldPath; message: string }[] {
  const issues = SPEC_SCHEMAS[kind]?.safeParse(fields, { reportInput: true }).error?.issues ?? [];
  return issues.map((issue) => ({ path: issue.path as FieldPath, message: describe(issue) }));
}

/**
 * Returns the document's kind, or `undefined` if specs cannot hold it. A document that only resembles a spec
 * is an error, because `--delete` would otherwise treat its object as removed.
 */
function kindOf(source: SpecSource & { value: unknown }, diagnostics: Diagnostics): string | undefined {
  const entries = Object.entries(isRecord(source.value) ? source.value : {});
  const fields = new Map(entries.map(([key, value]) => [key.toLowerCase(), value]));
  const [given = "", apiVersion = ""] = [fields.get("kind"), fields.get("apiversion")].map((value) =>
    typeof value === "string" ? value : "",
  );
  const kind = Object.keys(SPEC_SCHEMAS).find((each) => each.toLowerCase() === given.toLowerCase());
  if (kind && ["", API_VERSION].includes(apiVersion.toLowerCase())) return kind;

  const looksLikeSpec = apiVersion
    ? kind !== undefined || apiVersion.startsWith(GROUP)
    : ["kind", "spec", "include"].some((key) => fields.has(key));
  if (!looksLikeSpec || [CanaryConfigs.kind, FissionTenants.kind, "Kustomization"].includes(given)) {
    const unsupported = `Specs cannot contain a ${given}, so this document is skipped. Apply it with kubectl.`;
    diagnostics.warn(source, [], given ? unsupported : "This document has no kind, so it is skipped.");
  } else if (kind) {
    diagnostics.error(source, ["apiVersion"], `It must be ${API_VERSION}.`);
  } else {
    const problem = given ? `There is no kind ${given}.` : "It is missing.";
    diagnostics.error(source, ["kind"], `${problem} ${suggestion(given, Object.keys(SPEC_SCHEMAS))}`);
  }
  return undefined;
}

const TYPES: Record<string, string> = {
  string: "text",
  number: "a whole number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "a mapping",
  record: "a mapping",
};

function describe(issue: z.core.$ZodIssue): string {
  const { input } = issue;
  if (input === undefined) return "It is missing.";
  const shown =
    typeof input === "object"
      ? TYPES[Array.isArray(input) ? "array" : "object"]
      : JSON.stringify(input).slice(0, 80);
  if (issue.code === "invalid_type")
    return `It must be ${TYPES[issue.expected] ?? issue.expected}, not ${shown}.`;
  if (issue.code === "invalid_value")
    return `It must be one of ${issue.values.filter(Boolean).join(", ")}, not ${shown}.`;
  if (issue.code !== "invalid_format") return `${issue.message}.`;
  return ["name", "namespace"].includes(String(issue.path.at(-1)))
    ? `${shown} is not a valid name. Use lower-case letters, digits and dashes, and start and end with a letter or digit.`
    : `${shown} must match ${issue.pattern}.`;
}

/** Defines the contents of a spec directory, and the collector for its errors and warnings. */

import {
  Environments,
  FunctionAliases,
  Functions,
  HttpTriggers,
  Packages,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
} from "../../api/kinds.ts";
import { compareText } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import type { HasConditions } from "../../kube/conditions.ts";
import { keyOf, refOf, type Kind, type KubeObject } from "../../kube/objects.ts";
import { warn } from "../output/terminal.ts";

export interface SpecObject extends HasConditions {
  spec: object;
}

/**
 * The kinds that specs can hold, in the order of applying: each kind comes after the kinds that it refers to.
 */
export const SPEC_KINDS: Kind<SpecObject>[] = [
  Environments,
  Packages,
  Functions,
  FunctionAliases,
  HttpTriggers,
  WatchTriggers,
  TimeTriggers,
  QueueTriggers,
];

export const ARCHIVE_SCHEME = "archive://";

/** The keys and indexes that lead from the root of a document to a field. */
export type FieldPath = (string | number)[];

/** The location of one YAML document. */
export interface SpecSource {
  file: string;
  /** Returns the line of a field or, if the field is missing, of its nearest parent. */
  lineOf(path: FieldPath): number;
}

/** A Kubernetes object in the specs. */
export interface SpecEntry<T extends KubeObject = SpecObject> {
  kind: Kind<T>;
  object: T;
  source: SpecSource;
}

/** An ArchiveUploadSpec. */
export interface UploadSpec {
  name: string;
  include: string[];
  exclude?: string[];
  rootdir?: string;
  /** Whether the one included file is bundled with its imports. */
  bundle?: boolean;
  source: SpecSource;
}

/** The DeploymentConfig, whose name and uid identify the application. */
export interface DeploymentConfig {
  name: string;
  uid: string;
}

export interface Specs {
  dir: string;
  deployment: DeploymentConfig;
  entries: SpecEntry[];
  uploads: UploadSpec[];
}

export function entriesOf<T extends SpecObject>(
  { entries }: Pick<Specs, "entries">,
  kind: Kind<T>,
): SpecEntry<T>[] {
  return entries.filter((entry): entry is SpecEntry<T> => entry.kind === kind);
}

export function titleOf({ kind, object }: Pick<SpecEntry, "kind" | "object">): string {
  return `${kind.kind} ${keyOf(refOf(object)).replace(/^\//, "")}`;
}

interface Diagnostic {
  file: string;
  line: number;
  text: string;
}

/** Collects errors and warnings, so that one run reports all of them. */
export class Diagnostics {
  readonly #errors: Diagnostic[] = [];
  readonly #warnings: Diagnostic[] = [];
  readonly #isStrict: boolean;
  readonly #show: (warning: string) => void;

  constructor({ strict = true, show = warn } = {}) {
    this.#isStrict = strict;
    this.#show = show;
  }

  error(source: SpecSource, path: FieldPath, message: string): void {
    this.#errors.push(diagnostic(source, path, message));
  }

  warn(source: SpecSource, path: FieldPath, message: string): void {
    this.#warnings.push(diagnostic(source, path, `warning: ${message}`));
  }

  /**
   * Reports an error that `--validation=false` turns into a warning, because the specs can still be applied.
   */
  strictError(source: SpecSource, path: FieldPath, message: string): void {
    if (this.#isStrict) this.error(source, path, message);
    else this.warn(source, path, message);
  }

  /** Prints the warnings collected so far, and throws if there are errors. */
  flush(): void {
    formatAll(this.#warnings.splice(0)).forEach((line) => this.#show(line));
    const errors = formatAll(this.#errors);
    if (errors.length === 0) return;
    const count = errors.length === 1 ? "an error" : `${errors.length} errors`;
    throw new UserError(`The specs have ${count}, so nothing has been changed.\n${errors.join("\n")}`);
  }
}

function diagnostic(source: SpecSource, path: FieldPath, message: string): Diagnostic {
  const field = path
    .map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`))
    .join("")
    .replace(/^\./, "");
  return { file: source.file, line: source.lineOf(path), text: field ? `${field}: ${message}` : message };
}

function formatAll(diagnostics: Diagnostic[]): string[] {
  const sorted = diagnostics.toSorted((a, b) => compareText(a.file, b.file) || a.line - b.line);
  return [...new Set(sorted.map(({ file, line, text }) => `${file}:${line}: ${text}`))];
}

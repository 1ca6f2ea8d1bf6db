/** Defines the contents of a spec directory, and the collector for its errors and warnings. */

import {
  Environments,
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
import { remark } from "../output/terminal.ts";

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
  HttpTriggers,
  WatchTriggers,
  TimeTriggers,
  QueueTriggers,
];

export const ARCHIVE_SCHEME = "archive://";

/** The keys and indexes that lead from the root of a document to a field. */
export type Path = (string | number)[];

/** The location of one YAML document. */
export interface Source {
  file: string;
  /** Returns the line of a field or, if the field is missing, of its nearest parent. */
  lineOf(path: Path): number;
}

/** A Kubernetes object in the specs. */
export interface Entry<T extends KubeObject = SpecObject> {
  kind: Kind<T>;
  object: T;
  source: Source;
}

/** An ArchiveUploadSpec. */
export interface Upload {
  name: string;
  include: string[];
  exclude?: string[];
  rootdir?: string;
  source: Source;
}

/** The DeploymentConfig, whose name and uid identify the application. */
export interface Deployment {
  name: string;
  uid: string;
}

export interface Specs {
  dir: string;
  deployment: Deployment;
  entries: Entry[];
  uploads: Upload[];
}

export function entriesOf<T extends SpecObject>(
  { entries }: Pick<Specs, "entries">,
  kind: Kind<T>,
): Entry<T>[] {
  return entries.filter((entry): entry is Entry<T> => entry.kind === kind);
}

export function titleOf({ kind, object }: Pick<Entry, "kind" | "object">): string {
  return `${kind.kind} ${keyOf(refOf(object)).replace(/^\//, "")}`;
}

interface Finding {
  file: string;
  line: number;
  text: string;
}

/** Collects errors and warnings, so that one run reports all of them. */
export class Findings {
  readonly #mistakes: Finding[] = [];
  readonly #warnings: Finding[] = [];
  readonly #isStrict: boolean;
  readonly #show: (warning: string) => void;

  constructor({ strict = true, show = remark } = {}) {
    this.#isStrict = strict;
    this.#show = show;
  }

  mistake(source: Source, path: Path, message: string): void {
    this.#mistakes.push(finding(source, path, message));
  }

  warn(source: Source, path: Path, message: string): void {
    this.#warnings.push(finding(source, path, `warning: ${message}`));
  }

  /**
   * Reports an error that `--validation=false` turns into a warning, because the specs can still be applied.
   */
  doubt(source: Source, path: Path, message: string): void {
    if (this.#isStrict) this.mistake(source, path, message);
    else this.warn(source, path, message);
  }

  /** Prints the warnings collected so far, and throws if there are errors. */
  settle(): void {
    listed(this.#warnings.splice(0)).forEach((line) => this.#show(line));
    const mistakes = listed(this.#mistakes);
    if (mistakes.length === 0) return;
    const count = mistakes.length === 1 ? "a mistake" : `${mistakes.length} mistakes`;
    throw new UserError(`The specs have ${count}, so nothing has been changed.\n${mistakes.join("\n")}`);
  }
}

function finding(source: Source, path: Path, message: string): Finding {
  const field = path
    .map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`))
    .join("")
    .replace(/^\./, "");
  return { file: source.file, line: source.lineOf(path), text: field ? `${field}: ${message}` : message };
}

function listed(findings: Finding[]): string[] {
  const sorted = findings.toSorted((a, b) => compareText(a.file, b.file) || a.line - b.line);
  return [...new Set(sorted.map(({ file, line, text }) => `${file}:${line}: ${text}`))];
}

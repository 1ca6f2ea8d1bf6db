/** What a spec directory holds, and how its mistakes are told. */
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

/** In the order in which they are applied: what is referred to comes first. */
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

/** The way from a document's top to one of its fields. */
export type Path = (string | number)[];

/** One YAML document of a file. */
export interface Source {
  file: string;
  /** The line of a field, or of the nearest thing above it that is there. */
  lineOf(path: Path): number;
}

export interface Entry<T extends KubeObject = SpecObject> {
  kind: Kind<T>;
  object: T;
  source: Source;
}

export interface Upload {
  name: string;
  include: string[];
  exclude?: string[];
  rootdir?: string;
  source: Source;
}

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

/** Gathers everything that is wrong, so that one run shows it all. */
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

  /** A mistake that `--validation=false` lets through, because the specs can be applied with it. */
  doubt(source: Source, path: Path, message: string): void {
    if (this.#isStrict) this.mistake(source, path, message);
    else this.warn(source, path, message);
  }

  /** Shows the warnings so far, and throws if there are mistakes. */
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

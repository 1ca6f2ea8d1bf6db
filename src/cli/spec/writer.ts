/**
 * Writes objects to the spec directory for `--spec`, or to standard output for `--dry`. It needs no cluster.
 */

import { stat, writeFile } from "node:fs/promises";
import { basename, join, relative, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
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
import { API_VERSION } from "../../api/names.ts";
import { hashObject } from "../../base/data.ts";
import { ignoreMissing, UserError } from "../../base/errors.ts";
import { toYaml } from "../../base/yaml.ts";
import { keyOf, namespaceOf, refOf, type Kind } from "../../kube/objects.ts";
import type { Packer } from "../archive/code.ts";
import { needsCompiling, prepareFile } from "../archive/code-file.ts";
import { matchesOf } from "../archive/globs.ts";
import { warnOnce, print } from "../output/terminal.ts";
import { rootOf } from "./archives.ts";
import { ARCHIVE_SCHEME, entriesOf, Diagnostics, type SpecEntry, type SpecObject } from "./model.ts";
import { DEFAULT_SPECDIR, schemaErrors, readSpecs } from "./read.ts";
import { UPLOAD_SPEC } from "./schemas.ts";
import { normalize } from "./normalize.ts";

type LoadedSpecs = Awaited<ReturnType<typeof readSpecs>>;

const FILE_PREFIXES = new Map<Kind, string>([
  [Environments, "env"],
  [Packages, "package"],
  [Functions, "function"],
  [FunctionAliases, "alias"],
  [HttpTriggers, "route"],
  [TimeTriggers, "timetrigger"],
  [WatchTriggers, "kubewatch"],
  [QueueTriggers, "mqtrigger"],
]);

export class SpecWriter {
  /**
   * The namespace that the user gave. It is empty otherwise, so that the specs can be applied to any tenant.
   */
  readonly namespace: string;
  readonly #specs: LoadedSpecs;
  readonly #isDry: boolean;
  readonly #added: Pick<SpecEntry, "kind" | "object">[] = [];
  readonly #uploads: { kind: string; name: string; include: string[]; bundle?: boolean }[] = [];
  /** The entries that `get` has returned, each with a copy of its object before any change. */
  readonly #originals = new Map<SpecEntry, SpecObject>();

  private constructor(specs: LoadedSpecs, namespace: string, isDry: boolean) {
    this.#specs = specs;
    this.namespace = namespace;
    this.#isDry = isDry;
  }

  static async open({ specdir = DEFAULT_SPECDIR, dry = false }, namespace = ""): Promise<SpecWriter> {
    const none = { dir: specdir, deployment: { name: "", uid: "" }, entries: [], uploads: [], files: [] };
    const reading = readSpecs({ specdir }, new Diagnostics({ strict: false, show: () => undefined }));
    // `--dry` works without readable specs, because its output may be redirected to a file in the spec
    // directory.
    return new SpecWriter(await (dry ? reading.catch(() => none) : reading), namespace, dry);
  }

  /** Returns the entries that are in this writer's namespace, or have no namespace yet. */
  #entries<T extends SpecObject>(kind: Kind<T>): SpecEntry<T>[] {
    return entriesOf(this.#specs, kind).filter(
      ({ object }) => !this.namespace || ["", this.namespace].includes(namespaceOf(object)),
    );
  }

  all<T extends SpecObject>(kind: Kind<T>): T[] {
    return this.#entries(kind).map(({ object }) => object);
  }

  /** Returns an object of the specs. `save` writes the changes that the caller makes to it. */
  get<T extends SpecObject>(kind: Kind<T>, name: string): T {
    const [entry, other] = this.#entries(kind).filter(({ object }) => refOf(object).name === name);
    if (!entry)
      throw new UserError(`${this.#specs.dir} has no ${kind.kind} "${name}". Create it with --spec first.`);
    if (other)
      throw new UserError(
        `${this.#specs.dir} has ${kind.kind} "${name}" in several namespaces. Choose one with -n.`,
      );
    if (!this.#originals.has(entry)) this.#originals.set(entry, structuredClone(entry.object));
    return entry.object;
  }

  add<T extends SpecObject>(kind: Kind<T>, object: T): this {
    const existing = entriesOf(this.#specs, kind).find(
      (entry) => keyOf(refOf(entry.object)) === keyOf(refOf(object)),
    );
    if (existing && !this.#isDry)
      throw new UserError(
        `${existing.source.file} already has ${kind.kind} "${refOf(object).name}". Edit that file, or choose another name.`,
      );
    this.#added.push({ kind, object });
    return this;
  }

  readonly pack: Packer = async (inputs, flag, env) => {
    for (const input of inputs)
      if ((await matchesOf(input)).length === 0)
        warnOnce(`Nothing matches ${input} yet. The files must exist when you run "clad spec apply".`);
    const root = rootOf(this.#specs);
    const include = inputs.map((input) => {
      const path = relative(root, resolve(input));
      return basename(input) === "." ? `${path}/.`.replace(/^\//, "") : path;
    });
    const bundle = (flag === "code" && (await this.#needsBundle(inputs[0] ?? "", env))) || undefined;
    const same = this.#specs.uploads.find(
      (upload) =>
        !upload.rootdir &&
        !upload.exclude &&
        !upload.bundle === !bundle &&
        isDeepStrictEqual(upload.include, include),
    );
    const stem =
      (include[0] ?? "")
        .replace(/[^a-z0-9]+/gi, "-")
        .replace(/^-|-$/g, "")
        .slice(0, 40) || "code";
    const name = same?.name ?? `${stem}-${hashObject(bundle ? { include, bundle } : include).slice(0, 6)}`;
    if (!same || this.#isDry) this.#uploads.push({ kind: UPLOAD_SPEC, name, include, bundle });
    return { type: "url", url: ARCHIVE_SCHEME + name };
  };

  async #needsBundle(file: string, envName: string | undefined): Promise<boolean | undefined> {
    if (!(await stat(file).catch(ignoreMissing))) return needsCompiling(file);
    const env = this.all(Environments).find((each) => refOf(each).name === envName);
    return (await prepareFile(file, env)).isBundle;
  }

  async save(): Promise<void> {
    const texts = new Map<string, string>();
    for (const { kind, object } of this.#added) {
      const manifest = { apiVersion: API_VERSION, kind: kind.kind, ...validated(kind, object) };
      texts.set(
        await this.#freeName(`${FILE_PREFIXES.get(kind)}-${refOf(object).name}`),
        this.#takeUploadsYaml(kind) + toYaml(manifest),
      );
    }
    if (this.#isDry)
      return void process.stdout.write([...texts.values()].map((text) => `---\n${text}`).join(""));

    for (const [{ kind, object, source }, before] of this.#originals) {
      const file = this.#specs.files.find(({ path }) => path === source.file);
      const after = validated(kind, object);
      if (!file || isDeepStrictEqual(before, after)) continue;
      file.items.find((item) => item === source)?.edit(before, after);
      texts.set(file.path, file.render());
    }
    const [upload] = this.#uploads;
    if (upload)
      texts.set(
        await this.#freeName(`archive-${upload.name}`),
        this.#takeUploadsYaml(Packages).replace(/---\n$/, ""),
      );
    for (const [path, text] of texts) {
      await writeFile(path, text);
      print(`Saved ${path}`);
    }
    if (texts.size === 0) print("The specs are already up to date.");
  }

  /**
   * Returns the unsaved ArchiveUploadSpecs as YAML, and removes them from the list. They go in front of their
   * Package.
   */
  #takeUploadsYaml(kind: Kind): string {
    return (kind === Packages ? this.#uploads.splice(0) : [])
      .map((upload) => `${toYaml(upload)}---\n`)
      .join("");
  }

  async #freeName(stem: string): Promise<string> {
    for (let n = 1; ; n++) {
      const path = join(this.#specs.dir, `${stem}${n > 1 ? `-${n}` : ""}.yaml`);
      if (!(await stat(path).catch(ignoreMissing))) return path;
    }
  }
}

/**
 * Normalizes and validates an object. No API server sees it yet, so an error would otherwise appear only at
 * the next apply.
 */
function validated({ kind }: Kind, object: SpecObject): Record<string, unknown> {
  const fields = normalize(kind, object);
  const errors = schemaErrors(kind, fields).map(({ path, message }) => `\n  ${path.join(".")}: ${message}`);
  if (errors.length > 0) throw new UserError(`The ${kind} is not valid:${errors.join("")}`);
  return fields;
}

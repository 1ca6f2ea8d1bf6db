/**
 * Runs the checks that involve several spec documents: references, duplicates, archives and route conflicts.
 */

import { isDeepStrictEqual } from "node:util";
import { parseSchedule } from "../../api/cron/schedule.ts";
import { executorTypeOf, hasContent, methodsOf, packageNameOf, targetsOf } from "../../api/defaults.ts";
import { isVersionName, versionName } from "../../api/function-target.ts";
import {
  Environments,
  FunctionAliases,
  Functions,
  HttpTriggers,
  Packages,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
  type Archive,
} from "../../api/kinds.ts";
import { groupBy } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { keyOf, namespaceOf, refOf } from "../../kube/objects.ts";
import { compileTemplate, isTemplate } from "../../router/routing/path-template.ts";
import {
  ARCHIVE_SCHEME,
  entriesOf,
  titleOf,
  type SpecEntry,
  type Diagnostics,
  type FieldPath,
  type SpecSource,
  type Specs,
} from "./model.ts";
import { suggestion } from "./suggest.ts";

export const ARCHIVE_PARTS = ["source", "deployment"] as const;

export function uploadNameOf(archive: Archive | undefined): string | undefined {
  return archive?.url?.startsWith(ARCHIVE_SCHEME) ? archive.url.slice(ARCHIVE_SCHEME.length) : undefined;
}

const locationOf = (source: SpecSource) => `${source.file}:${source.lineOf([])}`;

/**
 * Sets the namespace of each object that has none (with `force`, of every object), and of the references in
 * it.
 */
export function assignNamespace(
  specs: Specs,
  namespace: string,
  force: boolean,
  diagnostics: Diagnostics,
): void {
  const moved = new Set(
    specs.entries.filter(({ object }) => force || !namespaceOf(object)).map(({ object }) => object),
  );
  for (const object of moved) object.metadata = { ...object.metadata, namespace };

  const requireSameNamespace = (
    { object, source }: SpecEntry,
    path: FieldPath,
    reference: { namespace?: string } | undefined,
  ) => {
    const ownNamespace = namespaceOf(object);
    if (!reference) return;
    if (!reference.namespace || moved.has(object)) reference.namespace = ownNamespace;
    if (reference.namespace === ownNamespace) return;
    const message = `It must be ${ownNamespace}, the object's own namespace. You can omit the field.`;
    diagnostics.error(source, ["spec", ...path, "namespace"], message);
  };
  for (const entry of entriesOf(specs, Packages))
    requireSameNamespace(entry, ["environment"], entry.object.spec.environment);
  for (const entry of entriesOf(specs, WatchTriggers)) requireSameNamespace(entry, [], entry.object.spec);
  for (const entry of entriesOf(specs, Functions)) {
    const { spec } = entry.object;
    requireSameNamespace(entry, ["environment"], spec.environment);
    requireSameNamespace(entry, ["package", "packageref"], spec.package.packageref);
    for (const list of ["secrets", "configmaps"] as const)
      spec[list]?.forEach((reference, i) => requireSameNamespace(entry, [list, i], reference));
  }
}

/**
 * Checks the specs against each other. It also removes exact duplicates, which are common in specs merged
 * from several directories.
 */
export function checkReferences(specs: Specs, diagnostics: Diagnostics): void {
  specs.entries = withoutDuplicates(specs.entries, titleOf, diagnostics);
  specs.uploads = withoutDuplicates(specs.uploads, ({ name }) => `ArchiveUploadSpec ${name}`, diagnostics);

  for (const { from, at, to } of specReferencesOf(specs)) {
    const { namespace, name } = refOf(to.object);
    const names = entriesOf(specs, to.kind)
      .filter(({ object }) => namespaceOf(object) === namespace)
      .map(({ object }) => refOf(object).name);
    if (names.includes(name)) continue;
    const message = `The specs have no ${to.kind.kind} "${name}" in ${namespace}.`;
    if (!name) diagnostics.error(from, at, "It is missing.");
    // This is only a warning, because several applications often share an Environment, and a canary needs an
    // alias that no specs own.
    else if (to.kind === Environments || to.kind === FunctionAliases)
      diagnostics.warn(from, at, `${message} It must already exist in the cluster.`);
    else
      diagnostics.strictError(from, at, names.length > 0 ? `${message} ${suggestion(name, names)}` : message);
  }
  checkVersions(specs, diagnostics);
  checkRuntimes(specs, diagnostics);
  checkArchives(specs, diagnostics);
  checkRoutes(specs, diagnostics);
  checkSchedules(specs, diagnostics);
}

function checkRuntimes(specs: Specs, diagnostics: Diagnostics): void {
  for (const { object, source } of entriesOf(specs, Environments))
    if (!object.spec.runtime.name && object.spec.runtime.image === undefined)
      diagnostics.error(source, ["spec", "runtime"], "Set name to node, python or binary, or set image.");
}

function checkSchedules(specs: Specs, diagnostics: Diagnostics): void {
  for (const { object, source } of entriesOf(specs, TimeTriggers)) {
    try {
      parseSchedule(object.spec.cron);
    } catch (error) {
      diagnostics.strictError(source, ["spec", "cron"], messageOf(error));
    }
  }
}

interface Reference {
  from: SpecSource;
  at: FieldPath;
  to: Pick<SpecEntry, "kind" | "object">;
}

export function specReferencesOf(specs: Specs): Reference[] {
  const references: Reference[] = [];
  const refer = ({ source, object }: SpecEntry, path: FieldPath, kind: SpecEntry["kind"], name = "") => {
    const metadata = { namespace: namespaceOf(object), name };
    references.push({ from: source, at: ["spec", ...path], to: { kind, object: { metadata, spec: {} } } });
  };
  for (const entry of entriesOf(specs, Packages))
    refer(entry, ["environment", "name"], Environments, entry.object.spec.environment.name);
  for (const entry of entriesOf(specs, Functions).filter(
    ({ object }) => executorTypeOf(object) !== "container",
  )) {
    refer(entry, ["environment", "name"], Environments, entry.object.spec.environment.name);
    refer(entry, ["package", "packageref", "name"], Packages, packageNameOf(entry.object));
  }
  for (const entry of entriesOf(specs, FunctionAliases))
    refer(entry, ["functionName"], Functions, entry.object.spec.functionName);
  for (const entry of triggersOf(specs)) {
    const { type, name, alias, functionweights } = entry.object.spec.functionref ?? {};
    if (alias) refer(entry, ["functionref", "alias"], FunctionAliases, alias);
    if (type === "name") refer(entry, ["functionref", "name"], Functions, name);
    else
      for (const each of Object.keys(functionweights ?? {}))
        refer(entry, ["functionref", "functionweights", each], Functions, each);
  }
  return references;
}

function triggersOf(specs: Specs) {
  return [
    ...entriesOf(specs, HttpTriggers),
    ...entriesOf(specs, WatchTriggers),
    ...entriesOf(specs, TimeTriggers),
    ...entriesOf(specs, QueueTriggers),
  ];
}

/** Checks that aliases and pinned triggers name versions and aliases of their own function. */
function checkVersions(specs: Specs, diagnostics: Diagnostics): void {
  const requireVersionOf = (fn: string, version: string | undefined, source: SpecSource, path: FieldPath) => {
    if (version && !isVersionName(fn, version))
      diagnostics.strictError(
        source,
        ["spec", ...path],
        `It must name a version of "${fn}", such as ${versionName(fn, 1)}.`,
      );
  };
  const aliases = entriesOf(specs, FunctionAliases);
  for (const {
    object: { spec },
    source,
  } of aliases)
    for (const field of ["version", "secondaryVersion"] as const)
      requireVersionOf(spec.functionName, spec[field], source, [field]);

  const functionOfAlias = new Map(
    aliases.map(({ object }) => [keyOf(refOf(object)), object.spec.functionName]),
  );
  for (const { object, source } of triggersOf(specs)) {
    const { name = "", version, alias = "" } = object.spec.functionref ?? {};
    requireVersionOf(name, version, source, ["functionref", "version"]);
    const owner = functionOfAlias.get(keyOf({ namespace: namespaceOf(object), name: alias })) ?? name;
    if (owner !== name)
      diagnostics.strictError(
        source,
        ["spec", "functionref", "alias"],
        `This alias belongs to "${owner}", not to "${name}".`,
      );
  }
}

function withoutDuplicates<T extends { source: SpecSource }>(
  items: T[],
  title: (item: T) => string,
  diagnostics: Diagnostics,
): T[] {
  return [...groupBy(items, title)].flatMap(([name, [first, ...duplicates]]) => {
    if (!first) return [];
    const message = `${name} is also defined at ${locationOf(first.source)}. Remove or rename one of them.`;
    for (const duplicate of duplicates)
      if (!isDeepStrictEqual({ ...duplicate, source: first.source }, first))
        diagnostics.error(duplicate.source, [], message);
    return first;
  });
}

function checkArchives(specs: Specs, diagnostics: Diagnostics): void {
  const names = specs.uploads.map(({ name }) => name);
  const used = new Set<string>();
  for (const { object, source } of entriesOf(specs, Packages)) {
    if (!ARCHIVE_PARTS.some((part) => hasContent(object.spec[part])))
      diagnostics.strictError(source, ["spec"], "The Package is empty. Give it a deployment or a source.");
    for (const part of ARCHIVE_PARTS) {
      const url = object.spec[part]?.url;
      const name = uploadNameOf(object.spec[part]);
      const at = ["spec", part, "url"];
      if (name !== undefined) {
        used.add(name);
        if (names.includes(name)) continue;
        const hint = names.length > 0 ? ` ${suggestion(name, names)}` : "";
        diagnostics.error(source, at, `The specs have no ArchiveUploadSpec "${name}".${hint}`);
      } else if (url && !/^https?:\/\//.test(url)) {
        diagnostics.strictError(source, at, `It must start with ${ARCHIVE_SCHEME}, https:// or http://.`);
      }
    }
  }
  for (const { source } of specs.uploads.filter(({ name }) => !used.has(name)))
    diagnostics.warn(source, ["name"], "No Package uses this archive.");
  specs.uploads = specs.uploads.filter(({ name }) => used.has(name));
}

function checkRoutes(specs: Specs, diagnostics: Diagnostics): void {
  const taken = new Map<string, SpecSource>();
  for (const { object, source } of entriesOf(specs, HttpTriggers)) {
    const { host = "", prefix, relativeurl = "" } = object.spec;
    const at = ["spec", prefix ? "prefix" : "relativeurl"];
    if (methodsOf(object).length === 0)
      diagnostics.warn(source, ["spec", "methods"], "With no method, the route matches no request.");
    if (targetsOf(object).length === 0)
      diagnostics.error(source, ["spec", "functionref", "functionweights"], "It is missing.");
    try {
      if (!prefix && isTemplate(relativeurl)) compileTemplate(relativeurl);
    } catch (error) {
      diagnostics.strictError(source, at, `The router cannot use this path: ${messageOf(error)}.`);
    }
    for (const method of methodsOf(object)) {
      const route = `${method} ${host}${prefix ? `${prefix}*` : relativeurl}`;
      const other = taken.get(route);
      const conflict = other && `${route} is also the route of ${locationOf(other)}. Only one can be served.`;
      if (conflict) diagnostics.strictError(source, at, conflict);
      else taken.set(route, source);
    }
  }
}

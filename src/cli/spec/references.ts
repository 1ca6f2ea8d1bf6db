/**
 * Runs the checks that involve several spec documents: references, duplicates, archives and route conflicts.
 */

import { isDeepStrictEqual } from "node:util";
import { parseSchedule } from "../../api/cron/schedule.ts";
import { executorTypeOf, hasContent, methodsOf, packageNameOf, targetsOf } from "../../api/defaults.ts";
import {
  Environments,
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
import { namespaceOf, refOf } from "../../kube/objects.ts";
import { compileTemplate, isTemplate } from "../../router/routing/path-template.ts";
import {
  ARCHIVE_SCHEME,
  entriesOf,
  titleOf,
  type Entry,
  type Findings,
  type Path,
  type Source,
  type Specs,
} from "./model.ts";
import { suggestion } from "./suggest.ts";

export const ARCHIVE_PARTS = ["source", "deployment"] as const;

export function uploadNameOf(archive: Archive | undefined): string | undefined {
  return archive?.url?.startsWith(ARCHIVE_SCHEME) ? archive.url.slice(ARCHIVE_SCHEME.length) : undefined;
}

const placeOf = (source: Source) => `${source.file}:${source.lineOf([])}`;

/**
 * Sets the namespace of each object that has none (with `force`, of every object), and of the references in
 * it.
 */
export function placeIn(specs: Specs, namespace: string, force: boolean, findings: Findings): void {
  const moved = new Set(
    specs.entries.filter(({ object }) => force || !namespaceOf(object)).map(({ object }) => object),
  );
  for (const object of moved) object.metadata = { ...object.metadata, namespace };

  const keepHome = ({ object, source }: Entry, path: Path, reference: { namespace?: string } | undefined) => {
    const home = namespaceOf(object);
    if (!reference) return;
    if (!reference.namespace || moved.has(object)) reference.namespace = home;
    if (reference.namespace !== home)
      findings.mistake(
        source,
        ["spec", ...path, "namespace"],
        `It must be ${home}, as for the object itself. Leave it out.`,
      );
  };
  for (const entry of entriesOf(specs, Packages))
    keepHome(entry, ["environment"], entry.object.spec.environment);
  for (const entry of entriesOf(specs, WatchTriggers)) keepHome(entry, [], entry.object.spec);
  for (const entry of entriesOf(specs, Functions)) {
    const { spec } = entry.object;
    keepHome(entry, ["environment"], spec.environment);
    keepHome(entry, ["package", "packageref"], spec.package.packageref);
    for (const list of ["secrets", "configmaps"] as const)
      spec[list]?.forEach((reference, i) => keepHome(entry, [list, i], reference));
  }
}

/**
 * Checks the specs against each other. It also removes exact duplicates, which are common in specs merged
 * from several directories.
 */
export function checkReferences(specs: Specs, findings: Findings): void {
  specs.entries = withoutRepeats(specs.entries, titleOf, findings);
  specs.uploads = withoutRepeats(specs.uploads, ({ name }) => `ArchiveUploadSpec ${name}`, findings);

  for (const { from, at, to } of referencesOf(specs)) {
    const { namespace, name } = refOf(to.object);
    const names = entriesOf(specs, to.kind)
      .filter(({ object }) => namespaceOf(object) === namespace)
      .map(({ object }) => refOf(object).name);
    if (names.includes(name)) continue;
    const absent = `The specs have no ${to.kind.kind} "${name}" in ${namespace}.`;
    if (!name) findings.mistake(from, at, "It is missing.");
    // This is only a warning, because several applications often share an Environment.
    else if (to.kind === Environments) findings.warn(from, at, `${absent} The cluster must have it.`);
    else findings.doubt(from, at, names.length > 0 ? `${absent} ${suggestion(name, names)}` : absent);
  }
  checkArchives(specs, findings);
  checkRoutes(specs, findings);
  checkSchedules(specs, findings);
}

function checkSchedules(specs: Specs, findings: Findings): void {
  for (const { object, source } of entriesOf(specs, TimeTriggers)) {
    try {
      parseSchedule(object.spec.cron);
    } catch (error) {
      findings.doubt(source, ["spec", "cron"], messageOf(error));
    }
  }
}

interface Reference {
  from: Source;
  at: Path;
  to: Pick<Entry, "kind" | "object">;
}

export function referencesOf(specs: Specs): Reference[] {
  const references: Reference[] = [];
  const refer = ({ source, object }: Entry, path: Path, kind: Entry["kind"], name = "") => {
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
  for (const entry of [
    ...entriesOf(specs, HttpTriggers),
    ...entriesOf(specs, WatchTriggers),
    ...entriesOf(specs, TimeTriggers),
    ...entriesOf(specs, QueueTriggers),
  ]) {
    const { type, name, functionweights } = entry.object.spec.functionref ?? {};
    if (type === "name") refer(entry, ["functionref", "name"], Functions, name);
    else
      for (const each of Object.keys(functionweights ?? {}))
        refer(entry, ["functionref", "functionweights", each], Functions, each);
  }
  return references;
}

function withoutRepeats<T extends { source: Source }>(
  items: T[],
  title: (item: T) => string,
  findings: Findings,
): T[] {
  return [...groupBy(items, title)].flatMap(([name, [first, ...repeats]]) => {
    if (!first) return [];
    for (const repeat of repeats.filter(
      (each) => !isDeepStrictEqual({ ...each, source: 0 }, { ...first, source: 0 }),
    ))
      findings.mistake(
        repeat.source,
        [],
        `${name} is also at ${placeOf(first.source)}. Keep one, or rename one.`,
      );
    return first;
  });
}

function checkArchives(specs: Specs, findings: Findings): void {
  const names = specs.uploads.map(({ name }) => name);
  const used = new Set<string>();
  for (const { object, source } of entriesOf(specs, Packages)) {
    if (!ARCHIVE_PARTS.some((part) => hasContent(object.spec[part])))
      findings.doubt(source, ["spec"], "The Package is empty. Give it a deployment or a source.");
    for (const part of ARCHIVE_PARTS) {
      const [url, name, at] = [
        object.spec[part]?.url,
        uploadNameOf(object.spec[part]),
        ["spec", part, "url"],
      ];
      if (name !== undefined) used.add(name);
      if (name !== undefined && !names.includes(name))
        findings.mistake(
          source,
          at,
          `The specs have no ArchiveUploadSpec "${name}". ${names.length > 0 ? suggestion(name, names) : ""}`.trim(),
        );
      if (url && name === undefined && !/^https?:\/\//.test(url))
        findings.doubt(source, at, `It must start with ${ARCHIVE_SCHEME}, https:// or http://.`);
    }
  }
  for (const { source } of specs.uploads.filter(({ name }) => !used.has(name)))
    findings.warn(source, ["name"], "No Package uses this archive.");
  specs.uploads = specs.uploads.filter(({ name }) => used.has(name));
}

function checkRoutes(specs: Specs, findings: Findings): void {
  const taken = new Map<string, Source>();
  for (const { object, source } of entriesOf(specs, HttpTriggers)) {
    const { host = "", prefix, relativeurl = "" } = object.spec;
    const at = ["spec", prefix ? "prefix" : "relativeurl"];
    if (methodsOf(object).length === 0)
      findings.warn(source, ["spec", "methods"], "With no method, the route matches no request.");
    if (targetsOf(object).length === 0)
      findings.mistake(source, ["spec", "functionref", "functionweights"], "It is missing.");
    try {
      if (!prefix && isTemplate(relativeurl)) compileTemplate(relativeurl);
    } catch (error) {
      findings.doubt(source, at, `The router cannot use this path: ${messageOf(error)}.`);
    }
    for (const method of methodsOf(object)) {
      const route = `${method} ${host}${prefix ? `${prefix}*` : relativeurl}`;
      const other = taken.get(route);
      if (other)
        findings.doubt(
          source,
          at,
          `${route} is also the route of ${placeOf(other)}. Only one can be served.`,
        );
      else taken.set(route, source);
    }
  }
}

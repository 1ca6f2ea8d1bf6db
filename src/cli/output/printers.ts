/** Prints objects as tables, CSV, JSON or YAML. */

import { findCondition, type HasConditions } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { oneOf, toggle, type Values } from "../framework/flags.ts";
import { warnOnce, print } from "./terminal.ts";

export const OUTPUT = {
  output: oneOf(["wide", "json", "yaml"], "the output format (default: a table)", "o"),
};
export const LISTING = { ...OUTPUT, "all-namespaces": toggle("include all namespaces", "A") };

export type Columns<T> = Record<string, (object: Stored<T & KubeObject>) => string | number | undefined>;

/** Describes how objects of one kind are printed as a table. */
export interface Listing<T extends KubeObject> {
  kind: Kind<T>;
  columns: Columns<T>;
  /** Additional columns for `-o wide`. */
  wide?: Columns<T>;
}

export function table(rows: string[][]): string {
  const cells = rows.map((row) => row.map((cell) => cell.replace(/\s+/g, " ")));
  const widths = (cells[0] ?? []).map((_, i) => Math.max(...cells.map((row) => row[i]?.length ?? 0)));
  return cells
    .map((row) =>
      row
        .map((cell, i) => cell.padEnd(widths[i] ?? 0))
        .join("   ")
        .trimEnd(),
    )
    .join("\n");
}

/**
 * Formats rows as RFC 4180 CSV. A cell that begins like a formula is escaped, because a spreadsheet would run
 * it.
 */
export function csv(rows: string[][]): string {
  const cell = (text: string) => {
    const inert = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
    return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
  };
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}

/** Prints `value` if the format is JSON or YAML, and returns whether it printed. */
export async function printData(value: unknown, format: string | undefined): Promise<boolean> {
  if (format === "json") process.stdout.write(`${JSON.stringify(value, null, 2)}\n`);

  if (format === "yaml") process.stdout.write((await import("../../base/yaml.ts")).toYaml(value));
  return format === "json" || format === "yaml";
}

/** Prints the given fields of each row as a table or as CSV. For JSON or YAML, it prints `data`. */
export async function printRows(
  fields: string[],
  rows: Record<string, string | number | undefined>[],
  data: unknown,
  format: string | undefined,
): Promise<void> {
  if (await printData(data, format)) return;
  const cells = rows.map((row) => fields.map((field) => String(row[field] ?? "")));
  if (format === "csv") process.stdout.write(csv([fields, ...cells]));
  else print(table([fields.map((name) => name.replace(/[A-Z]/g, " $&").toUpperCase()), ...cells]));
}

export function asManifest<T extends KubeObject>({ apiVersion, kind }: Kind<T>, object: Stored<T>): T {
  return { apiVersion, kind, ...object, metadata: { ...object.metadata, managedFields: undefined } };
}

/** Prints objects as manifests if the format is JSON or YAML, and returns whether it printed. */
export function printManifests<T extends KubeObject>(kind: Kind<T>, objects: Stored<T>[], format?: string) {
  const manifests = objects.map((object) => asManifest(kind, object));
  return printData(manifests, format);
}

export function conditionTable(object: HasConditions): string {
  const conditions = object.status?.conditions ?? [];
  const rows = conditions.map(({ type, status, reason, message }) => [type, status, reason, message]);
  return table([["CONDITION", "STATUS", "REASON", "MESSAGE"], ...rows]);
}

/** Formats one field on each line. Fields without a value are left out. */
export function fieldTable(fields: Record<string, string | number | undefined>): string {
  return table(
    Object.entries(fields).flatMap(([name, value = ""]) =>
      value === "" ? [] : [[`${name}:`, String(value)]],
    ),
  );
}

/**
 * Prints objects in the chosen format. A table is followed by the reason for each object that is not ready.
 */
export async function printObjects<T extends HasConditions>(
  { kind, columns, wide }: Listing<T>,
  objects: Stored<T>[],
  flags: Partial<Values<typeof LISTING>>,
): Promise<void> {
  if (await printManifests(kind, objects, flags.output)) return;
  if (objects.length === 0) return warnOnce(`No ${kind.plural} found.`);

  const shown: Columns<T> = {
    ...(flags["all-namespaces"] && { NAMESPACE: namespaceOf }),
    NAME: (object) => object.metadata.name,
    ...columns,
    ...(flags.output === "wide" && wide),
    READY: (object) => findCondition(object, "Ready")?.status ?? "Unknown",
  };
  const rows = objects.map((object) => Object.values(shown).map((cell) => String(cell(object) ?? "") || "-"));
  print(table([Object.keys(shown), ...rows]));

  for (const object of objects) {
    const ready = findCondition(object, "Ready");
    const name = flags["all-namespaces"] ? keyOf(refOf(object)) : object.metadata.name;
    if (ready && ready.status !== "True") warnOnce(`\n${name}: ${ready.message}`);
  }
}

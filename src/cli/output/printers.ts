import { findCondition, type HasConditions } from "../../kube/conditions.ts";
import { namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { oneOf, toggle, type Values } from "../framework/flags.ts";
import { note, print } from "./terminal.ts";

export const OUTPUT = { output: oneOf(["wide", "json", "yaml"], "how to print; a table by default", "o") };
export const LISTING = { ...OUTPUT, "all-namespaces": toggle("look in every namespace", "A") };

export type Columns<T> = Record<string, (object: Stored<T & KubeObject>) => string | number | undefined>;

export interface Listing<T extends KubeObject> {
  kind: Kind<T>;
  columns: Columns<T>;
  /** Further columns for `-o wide`. */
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

/** RFC 4180. A spreadsheet would run a cell that begins like a formula. */
export function csv(rows: string[][]): string {
  const cell = (text: string) => {
    const inert = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
    return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
  };
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}

/** Prints `value` if the format is one for programs, and says whether it was. */
export async function printData(value: unknown, format: string | undefined): Promise<boolean> {
  if (format === "json") process.stdout.write(`${JSON.stringify(value, null, 2)}\n`);

  if (format === "yaml") process.stdout.write((await import("../../base/yaml.ts")).toYaml(value));
  return format === "json" || format === "yaml";
}

export function asManifest<T extends KubeObject>({ apiVersion, kind }: Kind<T>, object: Stored<T>): T {
  return { apiVersion, kind, ...object, metadata: { ...object.metadata, managedFields: undefined } };
}

export function conditionTable(object: HasConditions): string {
  const rows = (object.status?.conditions ?? []).map(({ type, status, reason, message }) => [
    type,
    status,
    reason,
    message,
  ]);
  return table([["CONDITION", "STATUS", "REASON", "MESSAGE"], ...rows]);
}

/** One field a line. Those without a value are left out. */
export function fieldTable(fields: Record<string, string | number | undefined>): string {
  return table(
    Object.entries(fields).flatMap(([name, value = ""]) =>
      value === "" ? [] : [[`${name}:`, String(value)]],
    ),
  );
}

/** A table, and under it why each object that is not ready is not. */
export async function printObjects<T extends HasConditions>(
  { kind, columns, wide }: Listing<T>,
  objects: Stored<T>[],
  flags: Partial<Values<typeof LISTING>>,
): Promise<void> {
  if (
    await printData(
      objects.map((object) => asManifest(kind, object)),
      flags.output,
    )
  )
    return;
  if (objects.length === 0) return note(`No ${kind.plural} found.`);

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
    const name = [flags["all-namespaces"] && namespaceOf(object), object.metadata.name]
      .filter(Boolean)
      .join("/");
    if (ready && ready.status !== "True") note(`\n${name}: ${ready.message}`);
  }
}

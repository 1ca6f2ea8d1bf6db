/** Small functions for hashing, comparing and grouping JSON values and collections. */

import { hash } from "node:crypto";

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function sha256(data: string | Buffer): string {
  return hash("sha256", data, "hex");
}

/** Returns a short hash of a JSON value. The order of keys does not affect it. */
export function hashObject(value: unknown): string {
  const sorted = (_: string, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => compareText(a, b))) : item;
  return sha256(JSON.stringify(value, sorted)).slice(0, 16);
}

/** Orders strings by code unit. Unlike `localeCompare`, the result is the same on every machine. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/**
 * Returns whether `actual` has every field of `wanted`. Extra fields, such as a server's defaults, are
 * ignored.
 */
export function containsFields(
  actual: unknown,
  wanted: unknown,
  same = (a: unknown, b: unknown) => a === b,
): boolean {
  if (wanted === undefined) return true;
  if (Array.isArray(wanted)) {
    const items: unknown = actual ?? [];
    return (
      Array.isArray(items) &&
      items.length === wanted.length &&
      wanted.every((item, i) => containsFields(items[i], item, same))
    );
  }
  if (isRecord(wanted)) {
    const fields = actual ?? {};
    return (
      isRecord(fields) &&
      Object.entries(wanted).every(([key, item]) => containsFields(fields[key], item, same))
    );
  }
  return same(actual, wanted);
}

export function getOrCreate<K, V>(
  map: Pick<Map<K, V>, "get"> & { set(key: K, value: V): unknown },
  key: K,
  create: () => V,
): V {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = create()));
  return value;
}

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) getOrCreate(groups, keyOf(item), () => []).push(item);
  return groups;
}

/** Returns the parsed value, or `undefined` if the text is not JSON. */
export function parseJson(text: string | Buffer): unknown {
  try {
    return JSON.parse(text.toString());
  } catch {
    return undefined;
  }
}

/** Splits a list into lists of at most `size` items. */
export function inGroupsOf<T>(size: number, items: T[]): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) =>
    items.slice(i * size, (i + 1) * size),
  );
}

export function sumOf<T>(items: T[], amountOf: (item: T) => number): number {
  return items.reduce((sum, item) => sum + amountOf(item), 0);
}

/** Returns a number with its noun, such as "1 store" or "2 stores". */
export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

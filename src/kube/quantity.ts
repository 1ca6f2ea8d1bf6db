/** Parses and formats Kubernetes resource quantities. */

const SUFFIXES = new Map<string, number>([
  ...["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].map((suffix, i) => [suffix, 1000 ** (i - 3)] as const),
  ...["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].map((suffix, i) => [suffix, 1024 ** (i + 1)] as const),
]);

/** Returns the value of a quantity such as `500m` or `1.5Gi`, or `NaN` if it is not a quantity. */
export function parseQuantity(quantity: unknown): number {
  if (typeof quantity === "number") return quantity;
  const [, digits, suffix = ""] =
    /^((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([a-zA-Z]*)$/.exec(
      typeof quantity === "string" ? quantity : "",
    ) ?? [];
  // Round, so that 100m equals 0.1.
  return Number((Number(digits) * (SUFFIXES.get(suffix) ?? NaN)).toPrecision(15));
}

/** Formats bytes for display, in the largest binary unit that fits and to three digits. */
export function asQuantity(bytes: number): string {
  const [suffix, unit] = [...SUFFIXES].findLast(([name, size]) => name.endsWith("i") && size <= bytes) ?? [
    "",
    1,
  ];
  return suffix ? `${Number((bytes / unit).toPrecision(3))}${suffix}` : String(bytes);
}

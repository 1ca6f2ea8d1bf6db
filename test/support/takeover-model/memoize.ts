/**
 * Caches the results of pure functions, because the model derives and checks the same few keys millions of
 * times.
 */

export function memoize<A extends unknown[], R>(compute: (...inputs: A) => R): (...inputs: A) => R {
  const results = new Map<string, R>();
  return (...inputs) => {
    const id = idOf(inputs);
    if (!results.has(id)) results.set(id, compute(...inputs));
    return results.get(id)!;
  };
}

function idOf(input: unknown): string {
  if (Buffer.isBuffer(input)) return input.toString("hex");
  return Array.isArray(input) ? `[${input.map(idOf).join()}]` : JSON.stringify(input);
}

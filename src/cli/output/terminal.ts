import { printable } from "../../base/printable.ts";

export function print(text: string): void {
  process.stdout.write(`${printable(text)}\n`);
}

/** A remark beside the result. */
export function remark(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

const noted = new Set<string>();

/** A remark that is made only once, even by an edit that is retried. */
export function note(text: string): void {
  if (!noted.has(text)) remark(text);
  noted.add(text);
}

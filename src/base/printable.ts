/** Makes text safe to write to a terminal. */

/** Replaces control characters other than newline and tab, because text from a cluster may hold escape sequences. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");
}

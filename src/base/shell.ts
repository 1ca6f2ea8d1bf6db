/** Quotes text for a POSIX shell, in commands that Cladding prints or writes to a script. */

/** Returns `text` as one shell word. It adds quotes only where they are needed. */
export function shellQuote(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** Returns a command line that the shell splits into exactly `words`. */
export function shellCommand(...words: string[]): string {
  return words.map(shellQuote).join(" ");
}

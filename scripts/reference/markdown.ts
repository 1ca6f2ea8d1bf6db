/** Builds the Markdown that the generated reference pages have in common. */
import { posix } from "node:path";

/** Matches a code span, so that `split` returns the spans at the odd indexes. */
const CODE_SPAN = /(`[^`]+`)/;

/** Matches the path of a page of the manual, as descriptions and comments write it. */
export const DOCS_PATH = /(?<![\w/.-])docs\/[\w/-]+\.md(?:#[\w-]+)?/g;

/** Returns the text as a code span. */
export function code(text: string): string {
  return text.includes("`") ? `\`\` ${text} \`\`` : `\`${text}\``;
}

/**
 * Converts a description to one line of Markdown for a page in `docs/reference`. Code spans are kept, paths of the
 * manual become links, and characters that Markdown would take for markup are escaped.
 */
export function prose(description: string): string {
  const convert = (text: string) =>
    text
      .replace(/[\\<*[\]]|\b_|_\b/g, "\\$&")
      .replace(DOCS_PATH, (path) => `[${path}](${posix.relative("docs/reference", path)})`);
  return description
    .replace(/\s+/g, " ")
    .trim()
    .split(CODE_SPAN)
    .map((part, index) => (index % 2 === 1 ? part : convert(part)))
    .join("");
}

/** Like `prose`, but starts with a capital letter and ends with a full stop. */
export function sentence(description: string): string {
  // Only a plain first word is capitalized, because a name such as `spec.routes` must keep its spelling.
  const text = prose(description).replace(/^[a-z](?=[a-z'-]*([\s,:;]|$))/, (letter) => letter.toUpperCase());
  return text === "" || text.endsWith(".") ? text : `${text}.`;
}

/** Returns a table, or an empty string if there are no rows. Cells are not padded, so a changed row is a one-line diff. */
export function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return rows.length === 0 ? "" : [header, header.map(() => "---"), ...rows].map(line).join("\n");
}

/** Joins blocks of Markdown with blank lines, and leaves out the empty ones. */
export function blocks(...parts: string[]): string {
  return parts.filter((part) => part !== "").join("\n\n");
}

/** Finds links to files and headings that do not exist, in Markdown files and in the `docs/` paths that code mentions. */
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import GithubSlugger from "github-slugger";
import { marked, type MarkedToken, type Token } from "marked";
import { globSync } from "tinyglobby";
import { DOCS_PATH } from "./reference/markdown.ts";

const MARKDOWN_FILES = ["*.md", "{docs,charts,examples,test}/**/*.md"];
const SOURCE_FILES = [
  "{src,runtimes,scripts,bench,test,charts,examples}/**/*.{ts,tsx,js,mjs,py,yaml,tpl,txt}",
];

/** The test of this module names pages that do not exist. */
const IGNORED = ["**/node_modules/**", "scripts/links.test.ts"];

/** Matches a URL with a scheme, such as `https:`. */
const EXTERNAL = /^[a-z][a-z\d+.-]*:/i;

interface Link {
  file: string;
  url: string;
  /** The folder that the URL is relative to, from the repository's root. */
  base: string;
}

/** Returns one message for each broken link in the repository at `root`. */
export function findBrokenLinks(root: string): string[] {
  const list = (patterns: string[]) => globSync(patterns, { cwd: root, ignore: IGNORED }).sort();
  const read = (file: string) => readFileSync(join(root, file), "utf8");
  const pages = new Map(list(MARKDOWN_FILES).map((file) => [file, parsePage(read(file))]));
  const links: Link[] = [
    ...[...pages].flatMap(([file, { urls }]) => urls.map((url) => ({ file, url, base: dirname(file) }))),
    ...list(SOURCE_FILES).flatMap((file) =>
      (read(file).match(DOCS_PATH) ?? []).map((url) => ({ file, url, base: "." })),
    ),
  ];

  return links.flatMap(({ file, url, base }) => {
    const [path, anchor] = url.split("#");
    const target = path ? join(base, decodeURI(path)) : file;
    if (!existsSync(join(root, target))) return `${file} links to ${url}, but that file does not exist.`;
    const lacksAnchor = anchor && pages.get(target)?.anchors.includes(anchor) === false;
    return lacksAnchor ? `${file} links to ${url}, but that page has no such heading.` : [];
  });
}

/** Returns the relative URLs in a page, and the anchors that GitHub gives to its headings. */
function parsePage(markdown: string): { urls: string[]; anchors: string[] } {
  const tokens = flatten(marked.lexer(markdown));
  const slugger = new GithubSlugger();
  return {
    urls: tokens.flatMap((token) => ("href" in token && !EXTERNAL.test(token.href) ? token.href : [])),
    anchors: tokens.flatMap((token) => (token.type === "heading" ? slugger.slug(textOf(token.tokens)) : [])),
  };
}

/** Returns the tokens and everything inside them, in the order of the page. */
function flatten(tokens: Token[]): MarkedToken[] {
  const all: MarkedToken[] = [];
  void marked.walkTokens(tokens, (token) => void all.push(token as MarkedToken));
  return all;
}

/** Returns the text of inline tokens, without their markup. */
function textOf(tokens: Token[]): string {
  return flatten(tokens)
    .map((token) => ("text" in token && !("tokens" in token) ? token.text : ""))
    .join("");
}

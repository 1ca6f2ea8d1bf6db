import { RE2JS } from "re2js";
import { messageOf } from "../base/errors.ts";

export type Params = [name: string, value: string][];

export interface Template {
  /** The same for two templates that differ only in the names of their variables. */
  shape: string;
  /** At most how many steps `match` takes. 0 means that the path lacks the template's fixed parts. */
  costOf(path: string): number;
  match(path: string): Params | undefined;
  /** The path, with `value` for every variable. */
  fill(value: string): string;
}

export class TemplateError extends Error {}

interface Variable {
  name: string;
  pattern: string;
}

/** A variable's name becomes part of a header's name. */
const VARIABLE_NAME = /^[\w.-]+$/;

/** Matching takes the program's size times the path's length, on a thread that every tenant shares. */
const LARGEST_PROGRAM = 1000;
const LONGEST_PATH = 4096;
const TOO_LARGE = "its expressions are too large; use + or * in place of long counted repeats";

/** The steps that one tenant's templates get for one look-up. No ordinary set of routes comes near it. */
const STEPS_PER_TENANT = 150_000;

/** Every step copies the positions of the groups. This many of them double its time. */
const GROUPS_PER_STEP = 32;

/** Bounds the time of one look-up, however many templates there are. A tenant's that no longer fit do not match. */
export class Allowance {
  readonly #spent = new Map<string, number>();

  match(tenant: string, template: Template | undefined, path: string): Params | undefined {
    const cost = template?.costOf(path);
    if (!cost) return undefined;
    const spent = (this.#spent.get(tenant) ?? 0) + cost;
    if (spent > STEPS_PER_TENANT) return undefined;
    this.#spent.set(tenant, spent);
    return template?.match(path);
  }
}

export function isTemplate(path: string): boolean {
  return /[{}]/.test(path);
}

/**
 * Compiles a path with `{name}` and `{name:regex}` in it.
 * RE2 takes time in proportion to the path, so the cost of a match is known before it is tried.
 */
export function compileTemplate(path: string): Template {
  const parts = split(path);
  const variables = parts.filter((part) => typeof part !== "string");
  const names = variables.map(({ name }) => name.toLowerCase());
  if (new Set(names).size < names.length) throw new TemplateError("two variables have the same name");

  const shape = parts
    .map((part) =>
      typeof part === "string" ? RE2JS.quote(part) : `(?P<v${variables.indexOf(part)}>${part.pattern})`,
    )
    .join("");
  // Checked before compiling too, because that is what expands the repeats.
  const counts = [...shape.matchAll(/(\d+),?\}/g)].reduce((sum, [, count]) => sum + Number(count), 0);
  if (counts > LARGEST_PROGRAM) throw new TemplateError(TOO_LARGE);
  try {
    // One by one first, so that an unbalanced bracket cannot reach outside its own variable.
    for (const { pattern } of variables) RE2JS.compile(pattern);
    const expression = RE2JS.compile(shape);
    if (expression.programSize() > LARGEST_PROGRAM) throw new Error(TOO_LARGE);
    const [stem = "", ...fixed] = parts.filter((part) => typeof part === "string");
    const width =
      Math.max(expression.programSize() - stem.length, 1) * (1 + expression.groupCount() / GROUPS_PER_STEP);
    return {
      shape,
      costOf(candidate) {
        const mayMatch =
          candidate.length <= LONGEST_PATH &&
          candidate.startsWith(stem) &&
          fixed.every((part) => candidate.includes(part));
        return mayMatch ? stem.length + width * (candidate.length - stem.length) : 0;
      },
      fill: (value) => parts.map((part) => (typeof part === "string" ? part : value)).join(""),
      match(candidate) {
        const matcher = expression.matcher(candidate);
        return matcher.matches()
          ? variables.map(({ name }, i) => [name, matcher.group(`v${i}`) ?? ""])
          : undefined;
      },
    };
  } catch (cause) {
    throw new TemplateError(messageOf(cause), { cause });
  }
}

function split(path: string): (string | Variable)[] {
  const parts: (string | Variable)[] = [];
  let depth = 0;
  let start = 0;
  for (let i = 0; i < path.length && depth >= 0; i++) {
    const opens = path[i] === "{" && depth++ === 0;
    const closes = path[i] === "}" && --depth === 0;
    if (!opens && !closes) continue;
    parts.push(opens ? path.slice(start, i) : parseVariable(path.slice(start, i)));
    start = i + 1;
  }
  if (depth !== 0) throw new TemplateError("its braces do not balance");
  return [...parts, path.slice(start)];
}

function parseVariable(text: string): Variable {
  const [name = "", ...rest] = text.split(":");
  if (!VARIABLE_NAME.test(name))
    throw new TemplateError(`"${name}" is not a name of letters, digits, "_", "." and "-"`);
  return {
    name,
    pattern:
      rest
        .join(":")
        .replace(/^\^/, "")
        .replace(/(?<!\\)\$$/, "") || "[^/]+",
  };
}

/** Compiles and matches path templates such as `/users/{id:[0-9]+}`. */

import { RE2JS } from "re2js";
import { messageOf } from "../../base/errors.ts";
import { stepCounter } from "./path-template-cost.ts";

export type Params = [name: string, value: string][];

export interface Template {
  /** A key that is equal for two templates that differ only in the names of their variables. */
  shape: string;
  /** The text before, between and after the variables. */
  fixed: string[];
  /** Returns the maximum number of steps that `match` takes. 0 means that the path cannot match. */
  costOf(path: string): number;
  match(path: string): Params | undefined;
}

export class TemplateError extends Error {}

interface Variable {
  name: string;
  pattern: string;
}

/** A variable's name becomes part of a header name. */
const VARIABLE_NAME = /^[\w.-]+$/;

const ONE_SEGMENT = "[^/]+";

/** A match takes up to the RE2 program's size times the path's length, on a thread that all tenants share. */
const MAX_PROGRAM_SIZE = 1000;
const MAX_PATH_LENGTH = 4096;
const TOO_LARGE = "its expressions are too large; use + or * in place of long counted repeats";

/** How many steps one tenant's templates may take in one lookup. Ordinary routes need far fewer. */
const STEPS_PER_TENANT = 150_000;

/** Limits the time of one lookup. A template that would exceed its tenant's steps counts as not matching. */
export class RegexBudget {
  readonly #stepsUsed = new Map<string, number>();
  readonly #matchesIfTooCostly: boolean;

  /** With `matchesIfTooCostly`, such a template counts as matching instead. */
  constructor(matchesIfTooCostly = false) {
    this.#matchesIfTooCostly = matchesIfTooCostly;
  }

  match(tenant: string, template: Template, path: string): Params | undefined {
    const cost = template.costOf(path);
    if (!cost) return undefined;
    const steps = (this.#stepsUsed.get(tenant) ?? 0) + cost;
    if (steps > STEPS_PER_TENANT) return this.#matchesIfTooCostly ? [] : undefined;
    this.#stepsUsed.set(tenant, steps);
    return template.match(path);
  }
}

export function isTemplate(path: string): boolean {
  return /[{}]/.test(path);
}

/**
 * Compiles a path that contains `{name}` or `{name:regex}`. RE2 takes time in proportion to the path's
 * length, so the cost of a match is known in advance.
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
  const fixed = parts.filter((part) => typeof part === "string");
  const hasOnlySegmentVariables =
    variables.every(({ pattern }) => pattern === ONE_SEGMENT) &&
    fixed.every((text, i) => i === 0 || text.startsWith("/") || (!text && i === variables.length));
  if (hasOnlySegmentVariables) return new SegmentTemplate(shape, fixed, variables);

  // The size is also checked before compiling, because compiling expands the counted repeats.
  const counts = [...shape.matchAll(/(\d+),?\}/g)].reduce((sum, [, count]) => sum + Number(count), 0);
  if (counts > MAX_PROGRAM_SIZE) throw new TemplateError(TOO_LARGE);
  try {
    // Each variable is compiled alone first, so that an unbalanced bracket cannot extend outside its
    // variable.
    const compiled = parts.map((part) => (typeof part === "string" ? part : RE2JS.compile(part.pattern)));
    const expression = RE2JS.compile(shape);
    if (expression.programSize() > MAX_PROGRAM_SIZE) throw new Error(TOO_LARGE);
    const countSteps = stepCounter(compiled, expression.groupCount());
    return {
      shape,
      fixed,
      costOf(candidate) {
        const mayMatch =
          candidate.startsWith(fixed[0] ?? "") && fixed.every((part) => candidate.includes(part));
        if (!mayMatch) return 0;
        return candidate.length <= MAX_PATH_LENGTH ? countSteps(candidate) : Infinity;
      },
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

/**
 * A template whose variables each take the rest of a segment. Most templates are like this, and need no
 * regex.
 */
class SegmentTemplate implements Template {
  readonly shape: string;
  readonly fixed: string[];
  readonly #names: string[];

  constructor(shape: string, fixed: string[], variables: Variable[]) {
    this.shape = shape;
    this.fixed = fixed;
    this.#names = variables.map(({ name }) => name);
  }

  costOf(path: string): number {
    if (!this.match(path)) return 0;
    return path.length <= MAX_PATH_LENGTH ? 1 : Infinity;
  }

  match(path: string): Params | undefined {
    const params: Params = [];
    let at = 0;
    for (const [i, text] of this.fixed.entries()) {
      if (!path.startsWith(text, at)) return undefined;
      const [name, start] = [this.#names[i], at + text.length];
      if (name === undefined) return start === path.length ? params : undefined;
      const slash = path.indexOf("/", start);
      at = slash < 0 ? path.length : slash;
      if (at === start) return undefined;
      params.push([name, path.slice(start, at)]);
    }
    return undefined;
  }
}

/** Returns the template with `rewrite` applied to its fixed text, and with variables that are numbered and ignore case. */
export function rewriteTemplate(path: string, rewrite: (text: string) => string): string {
  const rewriteVariable = ({ pattern }: Variable, i: number) =>
    pattern === ONE_SEGMENT ? `{v${i}}` : `{v${i}:(?i:${pattern})}`;
  return split(path)
    .map((part, i) => (typeof part === "string" ? rewrite(part) : rewriteVariable(part, i)))
    .join("");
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
  if (depth !== 0) throw new TemplateError("its braces are not balanced");
  return [...parts, path.slice(start)];
}

function parseVariable(text: string): Variable {
  const [name = "", ...rest] = text.split(":");
  if (!VARIABLE_NAME.test(name))
    throw new TemplateError(
      `"${name}" is not a valid variable name; use only letters, digits, "_", "." and "-"`,
    );
  return {
    name,
    pattern:
      rest
        .join(":")
        .replace(/^\^/, "")
        .replace(/(?<!\\)\$$/, "") || ONE_SEGMENT,
  };
}

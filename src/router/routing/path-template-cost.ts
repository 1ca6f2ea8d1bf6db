/** What matching a template costs, in steps of one instruction on one character, and how many of them a tenant gets. */
import type { RE2JS } from "re2js";
import type { Params, Template } from "./path-template.ts";

/** The steps that one tenant's templates get for one look-up. No ordinary set of routes comes near it. */
const STEPS_PER_TENANT = 150_000;

/** Every step copies the positions of the groups. This many of them double its time. */
const GROUPS_PER_STEP = 32;

/** Such as `[a-z]{1,400}`. From a fixed start it is at one count at a time, however long its program. */
const REPEATED_CLASS = /^(\[([^\]\\]|\\.)+\]|\\[dw]|\.)\{\d+(,\d*)?\}$/;
const REPEAT_WIDTH = 6;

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

/**
 * Gives at most how many steps these fixed parts and variables take on a path, or 0 if its segments cannot fit them.
 * An expression runs only on its own segment, up to the first that can take a slash. From there, all run on the rest.
 */
export function stepCounter(parts: (string | RE2JS)[], groups: number): (path: string) => number {
  const widths: number[] = [];
  let last = 0;
  let spans = false;
  for (const part of parts) {
    if (typeof part !== "string") {
      last += last === 0 && REPEATED_CLASS.test(part.pattern()) ? REPEAT_WIDTH : part.programSize();
      spans ||= takesSlash(part);
      continue;
    }
    for (const character of part) {
      // Ahead of a segment's first variable, only one character of the text can be due at a time.
      if (last > 0) last++;
      if (character !== "/" || spans) continue;
      widths.push(last + 1);
      last = 0;
    }
  }

  return (path) => {
    let [steps, start] = [0, 0];
    for (const width of widths) {
      const end = path.indexOf("/", start) + 1;
      if (end === 0) return 0;
      steps += width * (end - start);
      start = end;
    }
    if (!spans && path.includes("/", start)) return 0;
    return (steps + (last + 1) * (path.length - start)) * (1 + groups / GROUPS_PER_STEP);
  };
}

function takesSlash(expression: RE2JS): boolean {
  const { inst } = expression.re2().prog as { inst: { matchRune(codePoint: number): boolean }[] };
  return inst.some((instruction) => instruction.matchRune("/".charCodeAt(0)));
}

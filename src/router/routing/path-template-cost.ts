/** What matching a template costs, in steps of one instruction on one character, and how many of them a tenant gets. */
import type { RE2JS } from "re2js";

/** Every step copies the positions of the groups. This many of them double its time. */
const GROUPS_PER_STEP = 32;

/** Such as `[a-z]{1,400}`. From a fixed start it is at one count at a time, however long its program. */
const REPEATED_CLASS = /^(\[([^\]\\]|\\.)+\]|\\[dw]|\.)\{\d+(,\d*)?\}$/;
const REPEAT_WIDTH = 6;

/**
 * Gives at most how many steps these fixed parts and variables take on a path, or 0 if its segments cannot fit them.
 * An expression runs only on its own segment, up to the first that can take a slash. From there, all run on the rest.
 */
export function stepCounter(parts: (string | RE2JS)[], groups: number): (path: string) => number {
  const widths: number[] = [];
  let lastWidth = 0;
  let spansSegments = false;
  for (const part of parts) {
    if (typeof part !== "string") {
      lastWidth += lastWidth === 0 && REPEATED_CLASS.test(part.pattern()) ? REPEAT_WIDTH : part.programSize();
      spansSegments ||= canMatchSlash(part);
      continue;
    }
    for (const character of part) {
      // Ahead of a segment's first variable, only one character of the text can be due at a time.
      if (lastWidth > 0) lastWidth++;
      if (character !== "/" || spansSegments) continue;
      widths.push(lastWidth + 1);
      lastWidth = 0;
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
    if (!spansSegments && path.includes("/", start)) return 0;
    return (steps + (lastWidth + 1) * (path.length - start)) * (1 + groups / GROUPS_PER_STEP);
  };
}

function canMatchSlash(expression: RE2JS): boolean {
  const { inst } = expression.re2().prog as { inst: { matchRune(codePoint: number): boolean }[] };
  return inst.some((instruction) => instruction.matchRune("/".charCodeAt(0)));
}

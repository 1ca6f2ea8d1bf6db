/**
 * Estimates the cost of matching a path template. One step is one RE2 instruction applied to one character.
 */

import type { RE2JS } from "re2js";

/** Every step copies the positions of the capture groups. This many groups double the time of a step. */
const GROUPS_PER_STEP = 32;

/**
 * Matches an expression such as `[a-z]{1,400}`. From a fixed start it has few active states, however long it
 * is.
 */
const REPEATED_CLASS = /^(\[([^\]\\]|\\.)+\]|\\[dw]|\.)\{\d+(,\d*)?\}$/;
const REPEAT_WIDTH = 6;

/**
 * Returns a function that gives the maximum number of steps for a path, or 0 if the path's segments cannot
 * match. Each expression runs only on its own segment, up to the first that can match a slash. That
 * expression and all later ones run on the whole rest of the path.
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
      // Before a segment's first variable, only one character of the fixed text is an active state at a time.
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

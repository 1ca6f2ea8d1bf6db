/** Removes secret values from a text, such as an error message, that may quote them. */

export const REDACTED = "[redacted]";

/** Shorter values, such as `true` or a port number, would also match much unrelated text. */
export const MIN_SECRET_LENGTH = 6;

/** An error may quote only a part of a value, as that of `JSON.parse` does. */
const PART_LENGTH = 8;

/** Replaces each value, and each part of one that has at least `PART_LENGTH` characters. */
export function redactValues(text: string, values: string[]): string {
  const isHidden = new Array<boolean>(text.length).fill(false);
  for (const value of values.map((each) => each.trim())) {
    if (value.length < MIN_SECRET_LENGTH) continue;
    const length = Math.min(value.length, PART_LENGTH);
    for (let at = 0; at + length <= text.length; at++)
      if (value.includes(text.slice(at, at + length))) isHidden.fill(true, at, at + length);
  }
  return isHidden.map((hidden, at) => (!hidden ? text[at] : isHidden[at - 1] ? "" : REDACTED)).join("");
}

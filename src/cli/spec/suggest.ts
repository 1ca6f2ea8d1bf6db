/** Suggests a correction for a misspelled name. */

/** Returns a sentence that names the closest choice, or all choices if none is close. */
export function suggestion(word: string, choices: string[]): string {
  const [nearest] = choices
    .map((choice) => ({ choice, edits: distance(word.toLowerCase(), choice.toLowerCase()) }))
    .filter(({ edits }) => edits <= Math.max(2, word.length / 4))
    .sort((a, b) => a.edits - b.edits);
  return nearest ? `Did you mean ${nearest.choice}?` : `Valid choices are ${choices.join(", ")}.`;
}

/** Returns the Levenshtein distance. */
function distance(a: string, b: string): number {
  let above = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++)
      row.push(Math.min((above[j] ?? 0) + Number(a[i] !== b[j]), (above[j + 1] ?? 0) + 1, (row[j] ?? 0) + 1));
    above = row;
  }
  return above[b.length] ?? 0;
}

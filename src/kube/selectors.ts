/** Matches, parses and prints Kubernetes' label selectors. */

import type { LabelSelector, LabelSelectorRequirement } from "kubernetes-types/meta/v1.js";

export type Labels = Record<string, string>;

export function requirementsOf({
  matchLabels = {},
  matchExpressions = [],
}: LabelSelector = {}): LabelSelectorRequirement[] {
  const equal = Object.entries(matchLabels).map(([key, value]) => ({ key, operator: "In", values: [value] }));
  return [...equal, ...matchExpressions];
}

export function meets({ key, operator, values = [] }: LabelSelectorRequirement, labels: Labels): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const isListed = value !== undefined && values.includes(value);
  if (operator === "In" || operator === "NotIn") return isListed === (operator === "In");
  return (value !== undefined) === (operator === "Exists");
}

export function selects(selector: LabelSelector | undefined, labels: Labels): boolean {
  return requirementsOf(selector).every((each) => meets(each, labels));
}

const KEY = String.raw`(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-\w.]*`;
const VALUE = String.raw`[-\w.]*`;
const TERM = new RegExp(
  String.raw`^(?:(?<not>!)?(?<alone>${KEY})|(?<key>${KEY})(?: *(?<sign>==?|!=) *(?<value>${VALUE})| +(?<set>in|notin) *\((?<values>[-\w., ]+)\)))$`,
);

/** Parses the syntax of kubectl's `--selector`. Returns `undefined` for any other text. */
export function parseSelector(text: string): LabelSelector | undefined {
  const [equal, matchExpressions] = [new Map<string, string>(), [] as LabelSelectorRequirement[]];
  for (const term of text.trim() ? text.split(/,(?![^(]*\))/) : []) {
    const { not, alone, key = alone, sign, value = "", set, values } = TERM.exec(term.trim())?.groups ?? {};
    if (!key) return undefined;
    if (alone) matchExpressions.push({ key, operator: not ? "DoesNotExist" : "Exists" });
    else if (sign && sign !== "!=" && !equal.has(key)) equal.set(key, value);
    else {
      const operator = sign === "!=" || set === "notin" ? "NotIn" : "In";
      matchExpressions.push({
        key,
        operator,
        values: (values ?? value).split(",").map((each) => each.trim()),
      });
    }
  }
  return {
    ...(equal.size > 0 && { matchLabels: Object.fromEntries(equal) }),
    ...(matchExpressions.length > 0 && { matchExpressions }),
  };
}

/** Reverses `parseSelector`. */
export function formatSelector(selector: LabelSelector): string {
  const format = ({ key, operator, values = [] }: LabelSelectorRequirement) => {
    if (operator === "Exists" || operator === "DoesNotExist") return operator === "Exists" ? key : `!${key}`;
    if (values.length === 1) return `${key}${operator === "In" ? "=" : "!="}${values.join()}`;
    return `${key} ${operator.toLowerCase()} (${values.join()})`;
  };
  return requirementsOf(selector).map(format).join();
}

/** Lists the end-to-end suites. Each suite runs on its own new cluster. */

import { readdirSync } from "node:fs";

/**
 * The test files of each suite, in the order that the suites start. The takeover starts late, because its
 * load slows other suites.
 */
const SUITES = {
  install: /^\d/,
  "node-failure": /^node-failure/,
  upgrade: /^upgrade/,
  smoke: /^smoke/,
  takeover: /^takeover/,
  "stock-cli": /^stock-cli/,
};
export type Suite = keyof typeof SUITES;

const NAMES = Object.keys(SUITES) as Suite[];

export function filesOf(suite: Suite): string[] {
  return readdirSync("test/e2e")
    .filter((name) => name.endsWith(".test.ts") && SUITES[suite].test(name))
    .map((name) => `test/e2e/${name}`);
}

/** Splits the arguments into suite names and arguments for Vitest. With no suite name, all suites run. */
export function parseArguments(args: string[]): { suites: Suite[]; forVitest: string[] } {
  const named = NAMES.filter((suite) => args.includes(suite));
  const [first] = args;
  if (first && !first.startsWith("-") && !named.includes(first as Suite))
    throw new Error(`There is no suite "${first}". Choose from ${NAMES.join(", ")}.`);
  return {
    suites: named.length > 0 ? named : NAMES,
    forVitest: args.filter((arg) => !named.includes(arg as Suite)),
  };
}

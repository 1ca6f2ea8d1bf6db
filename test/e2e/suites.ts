/** The real-node suites. Each has a cluster to itself, on which Cladding has never been. */
import { readdirSync } from "node:fs";

/** Which files of test/e2e each one runs. They start in this order. The takeover is late, since its load slows any suite beside it. */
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

/** Splits the command's arguments into the suites that it names, or else all, and the rest, which are for Vitest. */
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

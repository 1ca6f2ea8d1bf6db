/** Each suite has a node to itself, on which Cladding has never been. */
import { readdirSync } from "node:fs";

const SUITES = ["install", "takeover", "stock"] as const;
export type Suite = (typeof SUITES)[number];

function suiteOf(file: string): Suite {
  if (file.includes("takeover")) return "takeover";
  // Without Fission's CLI that file only says that it is skipped, which is not worth a node.
  return file.includes("stock-cli") && process.env.FISSION_CLI ? "stock" : "install";
}

export function filesOf(suite: string): string[] {
  return readdirSync("test/e2e")
    .filter((name) => name.endsWith(".test.ts") && suiteOf(name) === suite)
    .map((name) => `test/e2e/${name}`);
}

/** For Vitest's arguments, in which parts of file names come before any flag. */
export function suitesFor(args: string[]): Suite[] {
  const firstFlag = args.findIndex((arg) => arg.startsWith("-"));
  const parts = firstFlag < 0 ? args : args.slice(0, firstFlag);
  const isWanted = (file: string) => parts.length === 0 || parts.some((part) => file.includes(part));
  const suites = SUITES.filter((suite) => filesOf(suite).some(isWanted));
  if (suites.length === 0) throw new Error(`No file in test/e2e has ${parts.join(" or ")} in its name.`);
  return suites;
}

/** Checks the bundles for mistakes that cost MiB in every pod, or time in every command. */

import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { COMPONENTS } from "../src/api/names.ts";

/** Returns the text of a program, and of the chunks that it loads as it starts. */
function textOf(file: string): string {
  const text = readFileSync(`dist/${file}`, "utf8");
  return (
    text +
    [...text.matchAll(/require\("\.\/(chunk-\w+\.cjs)"\)/g)].map(([, chunk = ""]) => textOf(chunk)).join("")
  );
}

test.each(["fetcher", ...COMPONENTS])("%s has only Latin-1 text, and not the resources' schemas", (name) => {
  const text = textOf(`${name}.cjs`);
  expect(/.{0,40}[\u0100-\uffff]/.exec(text)?.[0]).toBeUndefined();
  expect(text.includes("x-kubernetes-list-type")).toBe(false);
});

test("the CLI starts without the library for schemas", () => {
  expect(textOf("cli.cjs").includes("$ZodType")).toBe(false);
});

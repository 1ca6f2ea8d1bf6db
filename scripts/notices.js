// Collects the licences of bundled packages.

import { readdirSync, readFileSync } from "node:fs";

/**
 * Returns the licence texts of the bundled packages, which must be distributed with the bundles.
 * @param {string[]} inputs The paths of all bundled files.
 */
export function noticesFor(inputs) {
  const folders = inputs.flatMap((path) => /^(.*\/)?node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  return [...new Set(folders)]
    .sort()
    .map((folder) => {
      const manifest = readFileSync(`${folder}/package.json`, "utf8");
      const texts = readdirSync(folder)
        .filter((name) => /^(licen[sc]e|notice|copying)/i.test(name))
        .map((name) => readFileSync(`${folder}/${name}`, "utf8").trim());
      const licence = /"license": *"(.*?)"/.exec(manifest)?.[1] ?? "see below";
      return `${folder.split("node_modules/").at(-1)} (${licence})\n\n${texts.join("\n\n")}\n`;
    })
    .join(`\n${"-".repeat(80)}\n\n`);
}

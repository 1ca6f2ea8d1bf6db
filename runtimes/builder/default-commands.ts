/**
 * Defines what the default build command, `build`, does in place of each of Fission's builders. The built-in binary
 * runtime builds in the same way.
 */

import { isRecord, parseJson } from "../../src/base/data.ts";

/** The commands that run in the source folder before it is copied to `$DEPLOY_PKG`. */
export interface Recipe {
  /** The commands run only if the source has this file. */
  manifest: string;
  /** Returns the commands, given the content of that file. */
  commands(manifest: string): string[];
}

/** The scripts that `npm install` runs. They may need a tool from `devDependencies`. */
const INSTALL_SCRIPT = /^((pre|post)?(install|prepare)|prepublish)$/;

function hasInstallScript(manifest: string): boolean {
  // `trim` removes a byte order mark.
  const parsed = parseJson(manifest.trim());
  const scripts = isRecord(parsed) && isRecord(parsed.scripts) ? parsed.scripts : {};
  return Object.keys(scripts).some((name) => INSTALL_SCRIPT.test(name));
}

export const RECIPES: Record<string, Recipe | undefined> = {
  node: {
    manifest: "package.json",
    commands: (manifest) =>
      hasInstallScript(manifest)
        ? ["npm install --no-audit --no-fund", "npm prune --omit=dev --ignore-scripts --no-audit --no-fund"]
        : ["npm install --omit=dev --no-audit --no-fund"],
  },
  python: {
    manifest: "requirements.txt",
    commands: () => [
      "python3 -m pip install --disable-pip-version-check --requirement requirements.txt --target .",
    ],
  },
  binary: { manifest: "build.sh", commands: () => ["./build.sh"] },
};

/** Returns npm's token setting from NPM_REGISTRY and NPM_TOKEN, which Fission's node-builder also reads. */
export function npmLogin({ NPM_REGISTRY, NPM_TOKEN }: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return NPM_REGISTRY && NPM_TOKEN ? { [`npm_config_//${NPM_REGISTRY}/:_authToken`]: NPM_TOKEN } : {};
}

import { isRecord, parseJson } from "../../src/base/data.ts";

/** What the default command, `build`, does in a source's folder before that is copied to `$DEPLOY_PKG`. */
export interface Recipe {
  /** Without this file there is nothing to do. */
  manifest: string;
  /** Given the text of that file. */
  commands(manifest: string): string[];
}

/** Those that `npm install` runs. They may need a tool from `devDependencies`. */
const INSTALL_SCRIPT = /^((pre|post)?(install|prepare)|prepublish)$/;

function hasInstallScript(manifest: string): boolean {
  // `trim` takes off a byte order mark.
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

/** Fission's node-builder takes a registry's token from these two variables. */
export function npmLogin({ NPM_REGISTRY, NPM_TOKEN }: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return NPM_REGISTRY && NPM_TOKEN ? { [`npm_config_//${NPM_REGISTRY}/:_authToken`]: NPM_TOKEN } : {};
}

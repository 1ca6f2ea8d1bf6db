/** What the default command, `build`, does in a source's folder before that is copied to `$DEPLOY_PKG`. */
export interface Recipe {
  /** Without this file there is nothing to do. */
  manifest: string;
  commands: string[];
}

export const RECIPES: Record<string, Recipe | undefined> = {
  node: {
    manifest: "package.json",
    // A `postinstall` or `prepare` script may run a tool from `devDependencies`.
    commands: [
      "npm install --no-audit --no-fund",
      "npm prune --omit=dev --ignore-scripts --no-audit --no-fund",
    ],
  },
  python: {
    manifest: "requirements.txt",
    commands: [
      "python3 -m pip install --disable-pip-version-check --requirement requirements.txt --target .",
    ],
  },
  binary: { manifest: "build.sh", commands: ["./build.sh"] },
};

/** Fission's node-builder takes a registry's token from these two variables. */
export function npmLogin({ NPM_REGISTRY, NPM_TOKEN }: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return NPM_REGISTRY && NPM_TOKEN ? { [`npm_config_//${NPM_REGISTRY}/:_authToken`]: NPM_TOKEN } : {};
}

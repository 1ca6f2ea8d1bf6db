/** What the default command, `build`, does in a source's folder before that is copied to `$DEPLOY_PKG`. */
export interface Recipe {
  /** Without this file there is nothing to do. */
  manifest: string;
  command: string;
}

export const RECIPES: Record<string, Recipe | undefined> = {
  node: { manifest: "package.json", command: "npm install --omit=dev --no-audit --no-fund" },
  python: {
    manifest: "requirements.txt",
    command: "python3 -m pip install --disable-pip-version-check --requirement requirements.txt --target .",
  },
  binary: { manifest: "build.sh", command: "./build.sh" },
};

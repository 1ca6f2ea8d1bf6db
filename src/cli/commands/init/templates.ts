/** Lists the templates of `clad init`. Each has a folder of the same name in `templates/`. */

export interface Template {
  summary: string;
  /** Whether `clad` bundles npm packages into the code, so that they must be installed first. */
  needsNpmInstall?: true;
  /** The end of the name of the Secret that the function needs. The name begins with the project's name. */
  secretSuffix?: string;
}

export const TEMPLATES = new Map<string, Template>([
  ["typescript-api", { summary: "An HTTP API in TypeScript, with Hono", needsNpmInstall: true }],
  [
    "webhook",
    {
      summary: "A webhook in TypeScript that verifies the sender's signature",
      needsNpmInstall: true,
      secretSuffix: "-signing-keys",
    },
  ],
  ["python-api", { summary: "An HTTP API in Python, with FastAPI" }],
  ["scheduled-job", { summary: "A TypeScript function that runs on a schedule" }],
]);

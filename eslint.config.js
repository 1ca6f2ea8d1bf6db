/** Configures ESLint: the rules for all code, and the direction in which the folders of src/ import each other. */

import { fileURLToPath, URL } from "node:url";
import js from "@eslint/js";
import { createNodeResolver, importX } from "eslint-plugin-import-x";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

const FOUNDATION = ["base", "kube", "auth", "api"];
/** The files directly in tenancy/ are the tenant set, which all components use. Its subfolders are a component. */
const TENANT_SET = "tenancy/*.ts";
const BELOW_COMPONENTS = [...FOUNDATION, TENANT_SET, "component", "invoke"];
const COMPONENTS = [
  "router",
  "executor",
  "builds",
  "storage",
  "statestore",
  "triggers",
  "propagation",
  "tenancy",
];
const BELOW_TAKEOVER = [...BELOW_COMPONENTS, ...COMPONENTS, "install"];
const BELOW_CLI = [...BELOW_TAKEOVER, "takeover", "fetcher", "local", "console"];

/** What each folder of src/ may import from, besides itself. Imports point down, and no component imports another. */
const MAY_IMPORT = {
  bin: [...BELOW_CLI, "cli"],
  cli: BELOW_CLI,
  takeover: BELOW_TAKEOVER,
  ...Object.fromEntries(COMPONENTS.map((component) => [component, BELOW_COMPONENTS])),
  invoke: [...FOUNDATION, TENANT_SET, "component"],
  component: [...FOUNDATION, TENANT_SET],
  // After "tenancy", because the later of two matching configurations wins.
  [TENANT_SET]: FOUNDATION,
  local: [...FOUNDATION, "install"],
  install: FOUNDATION,
  fetcher: FOUNDATION,
  console: [],
  api: ["base", "kube"],
  auth: ["base"],
  kube: ["base"],
  base: [],
};

const globOf = (layer) => (layer === TENANT_SET ? `src/${layer}` : `src/${layer}/**`);
const absolute = (glob) => fileURLToPath(new URL(glob, import.meta.url));

function importDirection([layer, allowed]) {
  const zone = {
    target: absolute("src"),
    from: absolute("src/**"),
    except: [layer, ...allowed].map((each) => absolute(globOf(each))),
    message: `${layer} may import only from: ${[layer, ...allowed].join(", ")}.`,
  };
  return { files: [globOf(layer)], rules: { "import-x/no-restricted-paths": ["error", { zones: [zone] }] } };
}

const IMPORT_RULES = [
  {
    files: ["{src,bench,scripts,test}/**/*.{ts,tsx,js,mjs}"],
    plugins: { "import-x": importX },
    settings: {
      "import-x/extensions": [".ts", ".tsx", ".js", ".mjs"],
      "import-x/resolver-next": [createNodeResolver()],
    },
    rules: { "import-x/no-cycle": ["error", { includeTypes: true, ignoreExternal: true }] },
  },
  Object.entries(MAY_IMPORT).map(importDirection),
  {
    files: ["src/**/*.{ts,tsx,js,mjs}"],
    ignores: Object.keys(MAY_IMPORT).map(globOf),
    rules: {
      "no-restricted-syntax": [
        "error",
        { selector: "Program", message: "Add this folder of src/ to MAY_IMPORT in eslint.config.js." },
      ],
    },
  },
];

export default defineConfig(
  { ignores: ["dist"] },
  js.configs.recommended,
  {
    files: ["**/*.{ts,tsx}", "scripts/*.js"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // TypeScript checks this.
      "no-undef": "off",
      complexity: ["error", 20],
      eqeqeq: "error",
      "max-depth": ["error", 4],
      "max-params": ["error", 5],
      "no-restricted-syntax": [
        "error",
        {
          selector: "VariableDeclarator > AwaitExpression > ImportExpression[source.value=/^(?!node:|[.])/]",
          message: "In the bundle, a CommonJS package that is loaded late has only its default export.",
        },
      ],
      "@typescript-eslint/no-non-null-assertion": "error",
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", varsIgnorePattern: "^_" }],
      "@typescript-eslint/switch-exhaustiveness-check": "error",
    },
  },
  IMPORT_RULES,
  {
    files: ["**/*.test.ts", "test/**"],
    rules: {
      "@typescript-eslint/no-non-null-assertion": "off",
      // Vitest's asymmetric matchers are typed `any`.
      "@typescript-eslint/no-unsafe-assignment": "off",
    },
  },
  {
    files: ["examples/*.js"],
    languageOptions: { sourceType: "commonjs", globals: { process: "readonly" } },
  },
);

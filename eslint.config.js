import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

const FOUNDATION = ["base", "kube", "auth", "api"];
const COMPONENTS = ["router", "executor", "builds", "storage", "triggers", "propagation"];

/** What each folder of src/ may import from. Imports point down, and no component knows another. */
const MAY_IMPORT = {
  base: [],
  console: [],
  kube: ["base"],
  auth: ["base"],
  api: ["base", "kube"],
  fetcher: FOUNDATION,
  install: FOUNDATION,
  tenancy: FOUNDATION,
  ...Object.fromEntries(COMPONENTS.map((component) => [component, [...FOUNDATION, "tenancy"]])),
  local: [...FOUNDATION, "install"],
};
const FOLDERS = [...Object.keys(MAY_IMPORT), "cli"];

function layer([folder, allowed]) {
  const forbidden = FOLDERS.filter((other) => other !== folder && !allowed.includes(other));
  const patterns = [
    {
      regex: `^(\\.\\./)+(${forbidden.join("|")})/`,
      message: `${folder}/ may import from: ${allowed.join(", ") || "nowhere"}.`,
    },
    { regex: "/tenancy/(?!tenant-set|component)", message: "Components see only the tenant set." },
  ];
  return { files: [`src/${folder}/**`], rules: { "no-restricted-imports": ["error", { patterns }] } };
}

export default defineConfig(
  { ignores: ["dist"] },
  js.configs.recommended,
  {
    files: ["**/*.{ts,tsx}", "scripts/*.js"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // The compiler checks this.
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
  Object.entries(MAY_IMPORT).map(layer),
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

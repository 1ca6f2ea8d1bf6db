/** Bundles a JavaScript or TypeScript file and all that it imports into one file, with esbuild. */

import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { context, type BuildContext, type BuildOptions, type Message, type Plugin } from "esbuild";
import { decodeText } from "../../base/decode-text.ts";
import { createLimiter } from "../../base/limiter.ts";
import { isBelow } from "../../base/zip.ts";
import { credentialErrors, describeMessages, fileReadWarnings, type Problem } from "./bundle-messages.ts";
import { withPortablePaths } from "./bundle-paths.ts";
import { errorsOf, importsOf, isInPod, loaderOf, missingImportOf, withGlobalRequire } from "./imports.ts";
import { ADDON_REPLACEMENT, addonErrors, loadsAddon } from "./native-addons.ts";
import { dependenciesOf, isInstalled, packageFinder, packageNameIn } from "./npm-package.ts";

export interface Bundle {
  /** The JavaScript file. It is empty if there are errors. */
  code: string;
  /** Each message names a file and a line. */
  errors: string[];
  warnings: string[];
  /** The bundled files that are not in `node_modules`. */
  sources: string[];
  /** The files and folders whose change can change the result, each with its `stateOf` when it was read. */
  watched: Map<string, string>;
}

const OPTIONS = {
  bundle: true,
  platform: "node",
  target: "node20",
  jsx: "automatic",
  loader: { ".css": "text", ".module.css": "text", ".html": "text", ".sql": "text" },
  keepNames: true,
  charset: "utf8",
  legalComments: "inline",
  sourcemap: "external",
  sourcesContent: false,
  outfile: "bundle.js",
  write: false,
  metafile: true,
  logLevel: "silent",
  logOverride: { "unsupported-require-call": "warning", "unsupported-dynamic-import": "warning" },
} satisfies BuildOptions;

/** The options for each module format. They define the variables that only the other format has. */
const FORMATS = {
  esm: {
    format: "esm",
    banner: {
      js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
    },
    define: { __dirname: "import.meta.dirname", __filename: "import.meta.filename" },
  },
  cjs: {
    format: "cjs",
    define: { "import.meta": "__importMeta" },
    inject: [
      'data:text/javascript,export const __importMeta = { url: require("node:url").pathToFileURL(__filename).href, dirname: __dirname, filename: __filename }',
    ],
  },
} satisfies Record<string, BuildOptions>;

const SETTINGS_FILES = ["package.json", "tsconfig.json", "jsconfig.json"];
const LOCK_FILES = [
  "package-lock.json",
  "pnpm-lock.yaml",
  "yarn.lock",
  "bun.lock",
  "node_modules/.package-lock.json",
];

const previous = new Map<string, { bundler: Bundler; result: Bundle }>();

/** esbuild answers a call during a build with that build's result, which may lack the last save. */
const oneAtATime = createLimiter(1);

/**
 * Bundles a file. While none of the watched files changes, it returns the previous result. With `keepOpen`,
 * esbuild keeps the parsed files for the next call, and the process cannot end before `closeBundlers`.
 */
export function bundle(file: string, keepOpen = false): Promise<Bundle> {
  return oneAtATime(async () => {
    const entry = realpathSync(file);
    const last = previous.get(entry);
    const changed = [...(last?.result.watched ?? [])].filter(([path, state]) => stateOf(path) !== state);
    if (last && changed.length === 0) return last.result;
    // esbuild compares the text of a source, but only the metadata of settings and installed packages.
    const isReusable = last && changed.every(([path]) => last.result.sources.includes(path));
    if (!isReusable) await last?.bundler.close();
    const bundler = isReusable ? last.bundler : new Bundler(entry);
    try {
      const result = await bundler.run();
      previous.set(entry, { bundler, result });
      return result;
    } finally {
      if (!keepOpen || previous.get(entry)?.bundler !== bundler) await bundler.close();
    }
  });
}

export function closeBundlers(): Promise<void> {
  return oneAtATime(async () => {
    for (const { bundler } of previous.values()) await bundler.close();
  });
}

/** Returns a value that changes with a file. If the file has changed after `readAt`, no later value equals it. */
function stateOf(path: string, readAt = Infinity): string {
  if (!existsSync(path)) return "";
  const { ino, size, ctimeMs } = statSync(path);
  return ctimeMs > readAt ? "changed" : `${ino} ${size} ${ctimeMs}`;
}

/** Runs esbuild for one entry file. */
class Bundler {
  readonly #entry: string;
  /** The project's folder. It does not depend on the working directory, so neither does the bundle. */
  readonly #root: string;
  #open?: { format: keyof typeof FORMATS; esbuild: BuildContext<typeof OPTIONS> };

  // Each run sets these fields again.
  #startedAt = 0;
  #packageOf = packageFinder();
  #sources = new Set<string>();
  #addons = new Set<string>();
  #warnings: Problem[] = [];
  #watched = new Map<string, string>();

  constructor(entry: string) {
    this.#entry = entry;
    this.#root = this.#packageOf(entry)?.folder ?? dirname(entry);
  }

  async close(): Promise<void> {
    await this.#open?.esbuild.dispose();
    this.#open = undefined;
  }

  async #build(format: keyof typeof FORMATS) {
    if (this.#open?.format !== format) await this.close();
    this.#open ??= {
      format,
      esbuild: await context({
        ...OPTIONS,
        ...FORMATS[format],
        entryPoints: [this.#entry],
        absWorkingDir: this.#root,
        // Without this, esbuild names the variables of an `index.js` after the project's folder.
        outbase: this.#root,
        plugins: [this.#plugin()],
      }),
    };
    return this.#open.esbuild.rebuild();
  }

  async run(): Promise<Bundle> {
    // `Date.now` rounds down, and the times of files do not.
    this.#startedAt = Date.now() + 1;
    this.#packageOf = packageFinder();
    this.#sources = new Set();
    this.#addons = new Set();
    this.#warnings = [];
    this.#watched = new Map();
    const [entry, root, packageOf] = [this.#entry, this.#root, this.#packageOf];
    // In a workspace, the lock file is in a package further up.
    for (let pkg = packageOf(entry); pkg; pkg = packageOf(pkg.folder))
      for (const name of LOCK_FILES) this.#watch(join(pkg.folder, name));
    const { isCommonJs } = await importsOf(entry, this.#readSource(entry));
    const result = await this.#build(isCommonJs ? "cjs" : "esm").catch(errorsOf);
    if (Array.isArray(result)) {
      for (const error of result) this.#watchForImport(error);
      return this.#result("", result);
    }

    const { inputs } = result.metafile;
    const errors = await addonErrors(this.#addons, { root, inputs, entry, packageOf });
    // For a path such as `./${name}.json`, esbuild bundles every file that could match.
    const imports = Object.values(inputs).flatMap((input) => input.imports);
    const named = new Set([entry, ...imports.map(({ path }) => resolve(root, path))]);
    const matched = [...this.#sources].filter((file) => !named.has(file));
    for (const file of matched) this.#watch(dirname(file));
    errors.push(...credentialErrors(matched));
    if (errors.length > 0) return this.#result("", errors);
    const [sourceMap = "", code = ""] = result.outputFiles.map(({ text }) => text);
    const output = { code, sourceMap, inputs: Object.keys(inputs) };
    // The user cannot act on a warning about a dependency.
    const warnings = result.warnings.filter(({ location }) =>
      this.#sources.has(resolve(root, location?.file ?? "")),
    );
    return this.#result(withPortablePaths(output, root, packageOf), [], [...warnings, ...this.#warnings]);
  }

  #result(code: string, errors: Problem[], warnings: Problem[] = []): Bundle {
    const describe = (messages: Problem[]) => describeMessages(messages, this.#root, this.#packageOf);
    const sources = [...this.#sources].sort();
    return { code, errors: describe(errors), warnings: describe(warnings), sources, watched: this.#watched };
  }

  #plugin(): Plugin {
    return {
      name: "clad",
      setup: (plugin) => {
        // An addon is missing if its package was installed without scripts.
        plugin.onResolve({ filter: /^\..*\.node$/ }, async ({ path, kind, importer, resolveDir }) => {
          if (!importer) return undefined;
          const { errors } = await plugin.resolve(path, { kind, resolveDir });
          return errors.length > 0 ? { path: resolve(resolveDir, path) } : undefined;
        });
        plugin.onResolve({ filter: /^[^.]/ }, async ({ path, kind, importer, resolveDir }) => {
          if (kind === "entry-point" || !importer) return undefined;
          if (isInPod(path)) return { external: true };
          // A package such as knex has a `require` for each driver that it supports, and runs only one of them.
          const isLazy = kind === "require-call" || kind === "dynamic-import";
          if (!isLazy || !isInstalled(importer) || path.startsWith("#")) return undefined;
          if (dependenciesOf(this.#packageOf(importer)).includes(packageNameIn(path))) return undefined;
          const { errors } = await plugin.resolve(path, { kind, resolveDir });
          return errors.length > 0 ? { external: true } : undefined;
        });
        plugin.onLoad(
          { filter: /\.([cm]?[jt]s|[jt]sx|json|txt|css|html|sql|node)$/i, namespace: "file" },
          ({ path }) => {
            const text = this.#read(path);
            if (!/\.([cm]?[jt]s|[jt]sx|node)$/i.test(path)) return { contents: text, loader: "default" };
            if (loadsAddon(path, text, this.#packageOf(path))) {
              this.#addons.add(path);
              return { contents: ADDON_REPLACEMENT };
            }
            this.#warnings.push(...fileReadWarnings(path, text));
            const contents = withGlobalRequire(text);
            return isInstalled(path) && contents === text ? undefined : { contents, loader: loaderOf(path) };
          },
        );
      },
    };
  }

  #read(file: string): string {
    if (file.endsWith(".node")) return "";
    return isInstalled(file) ? readFileSync(file, "utf8") : this.#readSource(file);
  }

  /** Reads a file of the project. Its encoding and its line endings do not change the bundle. */
  #readSource(file: string): string {
    this.#sources.add(file);
    this.#watch(file);
    // An import without an extension finds a new TypeScript file first.
    for (const extension of [".ts", ".tsx"]) this.#watch(file.replace(/\.jsx?$/, extension));
    const top = this.#packageOf(file)?.folder ?? this.#root;
    for (let folder = dirname(file); isBelow(top, folder); folder = dirname(folder)) {
      for (const name of SETTINGS_FILES) this.#watch(join(folder, name));
      if (folder === top) break;
    }
    return decodeText(readFileSync(file)).replaceAll("\r\n", "\n");
  }

  /** Watches the folders in which the file or package of a missing import could appear. */
  #watchForImport(error: Message): void {
    if (!error.location) return;
    const [file, specifier] = [resolve(this.#root, error.location.file), missingImportOf(error)];
    this.#watch(file);
    if (!specifier) return;
    const folders = [join(this.#root, "node_modules"), ...[...this.#sources].map(dirname)];
    if (specifier.startsWith(".")) folders.push(dirname(resolve(dirname(file), specifier)));
    for (const folder of folders) this.#watch(folder);
  }

  #watch(path: string): void {
    if (!this.#watched.has(path)) this.#watched.set(path, stateOf(path, this.#startedAt));
  }
}

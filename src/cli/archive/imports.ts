/** Lists the imports of one JavaScript or TypeScript file, without following them. */

import { isBuiltin } from "node:module";
import { extname, isAbsolute } from "node:path";
import { build, transform, type BuildOptions, type Loader, type Message } from "esbuild";
import { isRecord } from "../../base/data.ts";

/** Node.js provides its own modules, and an absolute path names a file in the pod, such as a Secret. */
export const isInPod = (specifier: string) =>
  isBuiltin(specifier) || specifier.startsWith("node:") || isAbsolute(specifier);

/** Returns the errors of a failed esbuild call. It throws any other error again. */
export function errorsOf(failure: unknown): Message[] {
  if (isRecord(failure) && Array.isArray(failure.errors)) return failure.errors as Message[];
  throw failure;
}

/** Returns the import that an error of esbuild reports as missing, if it is such an error. */
export const missingImportOf = ({ text }: Pick<Message, "text">) =>
  /^Could not resolve "(.*?)"/.exec(text)?.[1];

/**
 * Removes the usual way in which an ES module defines `require`, because esbuild follows only calls of the
 * global one. The new name has the same length, so that columns stay right.
 */
export function withGlobalRequire(text: string): string {
  return text.replace(
    /(?<=\b(const|let|var) )require(?= = (\w+\.)?createRequire\(import\.meta\.url\))/,
    "$equire",
  );
}

/** Returns the language of a file of code. esbuild itself knows only lowercase extensions. */
export const loaderOf = (file: string) =>
  (/[jt]sx$|ts$/.exec(extname(file).toLowerCase())?.[0] ?? "js") as Loader;

function parse(file: string, text: string, options: BuildOptions) {
  const stdin = { contents: withGlobalRequire(text), sourcefile: file, loader: loaderOf(file) };
  const common = { stdin, bundle: true, platform: "node", write: false, logLevel: "silent" } as const;
  return build({ ...options, ...common, metafile: true });
}

export interface Imports {
  /** The imports that the pod does not provide. */
  specifiers: string[];
  isCommonJs: boolean;
  syntaxErrors: Message[];
}

export async function importsOf(file: string, text: string): Promise<Imports> {
  const parseAs = (format: "esm" | "cjs") => parse(file, text, { format, external: ["*"] });
  try {
    // Only an ES module allows a top-level `await`, and only CommonJS allows code that is not strict.
    const { metafile } = await parseAs("esm").catch((error: unknown) =>
      parseAs("cjs").catch(() => Promise.reject(error as Error)),
    );
    const [input] = Object.values(metafile.inputs);
    const paths = input?.imports.map(({ path }) => path) ?? [];
    const specifiers = paths.filter((path) => path !== "<runtime>" && !isInPod(path));
    return { specifiers, isCommonJs: input?.format === "cjs", syntaxErrors: [] };
  } catch (error) {
    return { specifiers: [], isCommonJs: false, syntaxErrors: errorsOf(error) };
  }
}

/** Returns the first syntax error of a file that a build may compile, and that may therefore have JSX and decorators. */
export async function firstSyntaxErrorOf(file: string, text: string): Promise<Message[]> {
  const loader = loaderOf(file) === "js" ? "jsx" : loaderOf(file);
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  const errors = await transform(text, { sourcefile: file, loader, tsconfigRaw }).then(() => [], errorsOf);
  return errors.slice(0, 1);
}

/**
 * Returns an error with the location of each import whose failure the file does not catch. esbuild has no
 * folder to search here, so it reports every import as missing, except those inside `try`.
 */
export function requiredImportsOf(file: string, text: string): Promise<Message[]> {
  return parse(file, text, { format: "esm" }).then(() => [], errorsOf);
}

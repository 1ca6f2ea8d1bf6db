/** Sends the specialize request to the runtime container. */

import { readdirSync, readFileSync, rmSync, existsSync } from "node:fs";
import { join } from "node:path";
import { LOAD_WITH_VARIABLES_PATH, variablesFileOf, type VariableEntries } from "../api/load-variables.ts";
import { folderOf } from "../api/mount-paths.ts";
import { Port } from "../api/names.ts";
import type { SpecializeRequest } from "../api/protocol.ts";
import { VARIABLES_NOT_SUPPORTED } from "../api/variables.ts";
import { messageOf } from "../base/errors.ts";
import { httpClient, isSuccess, isUnreachable, withRetry, textOf } from "../base/http-client.ts";
import { redactValues } from "../base/redact-values.ts";
import { SECOND } from "../base/time.ts";
import { adviceOnEncoding } from "../base/utf16.ts";
import { FetcherError } from "./errors.ts";
import type { Fetcher } from "./fetch.ts";
import { requireCallableEntryPoint, unsupportedCodeError } from "./fission-image.ts";

/** Matches the errors of a native module that was built for another C library or version of the interpreter. */
const FOREIGN_NATIVE_MODULE =
  /libc\.musl|ld-musl|NODE_MODULE_VERSION|invalid ELF header|Cannot find native binding|No module named '[\w.]+\._\w+'/;

const MAX_CAUSE_LENGTH = 2000;

/** The response of a built-in runtime to a path that it does not have. */
const UNKNOWN_PATH = "This pod does not hold the function.";

type Loader = Pick<Fetcher, "addresses" | "dirs">;

/** Tells the runtime to load the code, and then removes the file with the function's variables. */
export async function loadIntoRuntime(
  loader: Loader,
  specialization: SpecializeRequest,
  signal: AbortSignal,
  origin: string | Promise<string> = loader.addresses.sibling(Port.runtime),
): Promise<void> {
  const code = join(loader.dirs.code, specialization.FetchReq.filename);
  try {
    await sendLoad(await origin, loader.dirs, code, specialization, signal);
  } finally {
    rmSync(variablesFileOf(code), { force: true });
  }
}

/** A runtime accepts this request only once, so only a failure to connect is retried. */
async function sendLoad(
  origin: string,
  dirs: Loader["dirs"],
  code: string,
  specialization: SpecializeRequest,
  signal: AbortSignal,
): Promise<void> {
  const { FetchReq, LoadReq: request } = specialization;
  requireCallableEntryPoint(code, specialization);
  const specializeRequest =
    request.envVersion < 2 && !FetchReq.variables
      ? { target: "/specialize", headers: { "content-type": "text/plain" }, body: "" }
      : {
          target: FetchReq.variables ? LOAD_WITH_VARIABLES_PATH : "/v2/specialize",
          headers: { "content-type": "application/json" },
          body: JSON.stringify(request.envVersion < 2 ? { ...request, functionName: "" } : request),
        };
  const send = () => httpClient(origin)({ method: "POST", ...specializeRequest, signal });

  const loadError = (cause: string) =>
    new FetcherError(
      500,
      "LoadFailed",
      `The code does not load: ${cause}\nFix the code or its entry point, and update the function.`,
    );
  const response = await withRetry(send, {
    retryForMs: 30 * SECOND,
    isRetryable: isUnreachable,
    signal,
  }).catch((error: unknown) => {
    throw loadError(`the runtime stopped without responding (${messageOf(error)}).`);
  });
  const text = await textOf(response);
  if (isSuccess(response)) return;
  if (FetchReq.variables && text.trim() === UNKNOWN_PATH) {
    const message =
      "The Environment's image extends a version of Cladding that cannot set a function's variables. Build the image again from the current version.";
    throw new FetcherError(500, VARIABLES_NOT_SUPPORTED, message);
  }
  const unsupported = unsupportedCodeError(code, specialization, text);
  if (unsupported) throw unsupported;
  const advice = await adviceOnEncoding(code).catch(() => undefined);
  const rebuild =
    FOREIGN_NATIVE_MODULE.test(text) &&
    `A native module may have been built for another image. If the Package has a source, run "clad pkg rebuild -n ${FetchReq.package.namespace} --name ${FetchReq.package.name} --force".`;
  const cause = redactValues(text.slice(0, MAX_CAUSE_LENGTH), secretValues(dirs, code, FetchReq));
  throw loadError([advice, describeLoadFailure(cause, response.status), rebuild].filter(Boolean).join(" "));
}

/** Returns the values of the function's variables and of its Secrets' files, which its error may quote. */
function secretValues(
  dirs: Loader["dirs"],
  code: string,
  { secretList }: SpecializeRequest["FetchReq"],
): string[] {
  const file = variablesFileOf(code);
  const variables = existsSync(file) ? (JSON.parse(readFileSync(file, "utf8")) as VariableEntries) : [];
  const files = (secretList ?? [])
    .map((secret) => join(dirs.secrets, folderOf(secret, secret.namespace)))
    .filter(existsSync)
    .flatMap((dir) =>
      readdirSync(dir, { withFileTypes: true }).flatMap((each) =>
        each.isFile() ? join(dir, each.name) : [],
      ),
    );
  return [...variables.map(([, value]) => value), ...files.map((path) => readFileSync(path, "utf8"))];
}

/**
 * Returns a readable cause for a failed load. Fission's node-env responds with the error as JSON, which omits
 * the message. Its python-env responds with an HTML error page.
 */
function describeLoadFailure(text: string, status: number): string {
  if (/^\s*(\{\}\s*$|<!doctype html>|$)/i.test(text))
    return `the runtime responded with ${status} and gave no cause. \`clad fn log\` may show one.`;
  if (text.startsWith('{"code":"ERR_MODULE_NOT_FOUND"'))
    return "a file or package is missing, or the code has a syntax error or throws. Fission's node-env does not say which, but running the file with `node` does.";
  return text.replaceAll("\0", "");
}

/** Sends the specialize request to the runtime container. */

import { join } from "node:path";
import { Port } from "../api/names.ts";
import type { SpecializeRequest } from "../api/protocol.ts";
import { messageOf } from "../base/errors.ts";
import { httpClient, isSuccess, isUnreachable, withRetry, textOf } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { adviceOnEncoding } from "../base/utf16.ts";
import { FetcherError } from "./errors.ts";
import type { Fetcher } from "./fetch.ts";
import { requireCallableEntryPoint, unsupportedCodeError } from "./fission-image.ts";

/** Matches the errors of a native module that was built for another C library or version of the interpreter. */
const FOREIGN_NATIVE_MODULE =
  /libc\.musl|ld-musl|NODE_MODULE_VERSION|invalid ELF header|Cannot find native binding|No module named '[\w.]+\._\w+'/;

/**
 * Tells the runtime to load the code. A runtime accepts this only once, so only a failure to connect is
 * retried.
 */
export async function loadIntoRuntime(
  { addresses, dirs }: Pick<Fetcher, "addresses" | "dirs">,
  specialization: SpecializeRequest,
  signal: AbortSignal,
): Promise<void> {
  const { FetchReq, LoadReq: request } = specialization;
  const code = join(dirs.code, FetchReq.filename);
  requireCallableEntryPoint(code, specialization);
  const specializeRequest =
    request.envVersion < 2
      ? { target: "/specialize", headers: { "content-type": "text/plain" }, body: "" }
      : {
          target: "/v2/specialize",
          headers: { "content-type": "application/json" },
          body: JSON.stringify(request),
        };
  const send = () =>
    httpClient(addresses.sibling(Port.runtime))({ method: "POST", ...specializeRequest, signal });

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
  const unsupported = unsupportedCodeError(code, specialization, text);
  if (unsupported) throw unsupported;
  const advice = await adviceOnEncoding(code).catch(() => undefined);
  const rebuild =
    FOREIGN_NATIVE_MODULE.test(text) &&
    `A native module may have been built for another image. If the Package has a source, run "clad pkg rebuild -n ${FetchReq.package.namespace} --name ${FetchReq.package.name} --force".`;
  throw loadError([advice, describeLoadFailure(text, response.status), rebuild].filter(Boolean).join(" "));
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
  return text.slice(0, 2000).replaceAll("\0", "");
}

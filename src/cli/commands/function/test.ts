/** The `clad function test` command, which calls a function and prints its response. */

import { randomUUID } from "node:crypto";
import { pipeline } from "node:stream/promises";
import { Functions } from "../../../api/kinds.ts";
import { HTTP_METHODS } from "../../../api/names.ts";
import { REQUEST_ID_HEADER } from "../../../api/protocol.ts";
import { UserError } from "../../../base/errors.ts";
import { textOf, type HttpResponse } from "../../../base/http-client.ts";
import { tapped } from "../../../base/streams.ts";
import { DeadlineError, poll, SECOND, withDeadline } from "../../../base/time.ts";
import { traceContextFrom } from "../../../base/tracing.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { callFunction } from "../../client/invoke.ts";
import { listSources, type LogEntry } from "../../client/logs.ts";
import { findRequestLog, hasRequestIds } from "../../client/request-logs.ts";
import type { Connection } from "../../framework/context.ts";
import { action, duration, oneOf, pair, repeated, text, toggle, unlisted } from "../../framework/flags.ts";
import { print, warn } from "../../output/terminal.ts";
import { NAME } from "../../resources/common-flags.ts";
import { DBTYPE, requirePodLogs } from "./log.ts";
import { select, SELECTOR } from "../../versions/lookup.ts";
import { mustGet } from "../../resources/crud.ts";
import { INVOCATION_ID_HEADER, INVOKE_MODE_HEADER } from "../../../api/invocations.ts";

const SHOWN_LINES = 200;

/** How long after the response a request's last line may reach its pod's log. */
const LOG_DELAY_MS = SECOND;

/** Matches the end of the line that a runtime logs when a request ends. */
const REQUEST_SUMMARY = / \d{3} \d+ ms$/;

export const test = action({
  names: ["test"],
  summary: "call a function and print its response; the function needs no route",
  flags: {
    ...NAME,
    ...SELECTOR,
    method: oneOf(HTTP_METHODS, "the HTTP method (default GET)"),
    header: repeated(pair(":", "a request header", "H")),
    body: text("the request body", "b"),
    query: repeated(pair("=", "a query parameter", "q")),
    subpath: text("the request path that the function receives"),
    timeout: duration("how long to wait for the response (default: the function's own timeouts)", "t"),
    async: toggle("queue the call and print its id, without waiting for the function"),
    dbtype: unlisted(DBTYPE),
  },
  async run(flags, session) {
    requirePodLogs(flags);
    const connection = await session.connect();
    const { name, header: given = [] } = flags;
    const isLive = (flags.alias ?? flags.version) === undefined;
    const selection = isLive
      ? undefined
      : await select(connection, await mustGet(connection, Functions, name), flags);
    const qualifier = selection?.qualifier;
    // The id is chosen here, so that it is known even if no response arrives.
    const givenId = given.findLast(([key]) => key.toLowerCase() === REQUEST_ID_HEADER)?.[1].trim();
    const requestId = traceContextFrom(givenId, undefined).requestId ?? randomUUID();
    const header: [string, string][] = [...given, [REQUEST_ID_HEADER, requestId]];
    if (flags.async)
      return callFunction(
        connection,
        { ...flags, header: [...header, [INVOKE_MODE_HEADER, "async"]], qualifier },
        printAcceptance,
      );
    const call = { name, requestId, startedAt: performance.now() };
    const seeLog = `See "clad fn log -n ${connection.namespace} --name ${name}".`;

    const status = await callFunction(connection, { ...flags, header, qualifier }, printBody).catch(
      async (error: unknown) => {
        const failure =
          error instanceof DeadlineError
            ? new UserError(`There was ${error.message}. Raise --timeout.`)
            : error;
        // Without lines of its own, the request may never have been sent.
        if (failure instanceof UserError && (await printRequestLog(connection, call)))
          throw new UserError(`${failure.message} The request's id is ${requestId}.`);
        throw failure;
      },
    );
    if (status < 400) return;
    const hasPrintedLog = await printRequestLog(connection, call);
    throw new UserError(
      `The function answered ${status}. The request's id is ${requestId}.${hasPrintedLog ? "" : ` ${seeLog}`}`,
    );
  },
});

async function printAcceptance(response: HttpResponse): Promise<void> {
  const [id, body] = [response.headers[INVOCATION_ID_HEADER], await textOf(response)];
  if (response.status !== 202 || !id)
    throw new UserError(`The call was not queued (HTTP ${response.status}). ${body}`);
  print(`Accepted (202)\ninvocationId: ${String(id)}`);
}

/** Prints the response's body, and returns its status. */
async function printBody({ status, body }: HttpResponse): Promise<number> {
  let endsLine = true;
  const noteEnd = (chunk: Buffer) => void (endsLine = chunk.at(-1) === 0x0a);
  await pipeline(tapped(body, noteEnd), process.stdout, { end: false });
  // Without a newline, a terminal would show the error on the last line of the body.
  if (status >= 400 && !endsLine) process.stderr.write("\n");
  return status;
}

/**
 * Prints the request's log lines on standard error, and returns whether it has any. It does not throw, because
 * the call's own error matters more, and the user may lack the permission to read logs.
 */
async function printRequestLog(
  connection: Connection,
  { name, requestId, startedAt }: { name: string; requestId: string; startedAt: number },
): Promise<boolean> {
  const { kube } = connection;
  let entries: LogEntry[] = [];
  const readUntilComplete = async (signal: AbortSignal) => {
    const namespaces = await podNamespaces(connection);
    const isComplete = async () => {
      const sources = await listSources(kube, { namespaces, name });
      if (sources.length > 0 && !sources.some(hasRequestIds)) return true;
      const sinceSeconds = Math.ceil((performance.now() - startedAt) / SECOND) + 1;
      const query = { requestId, tailLines: SHOWN_LINES, sinceSeconds, signal };
      const found = await findRequestLog(kube, sources, query);
      // A pod that has crashed is deleted, and its lines may be gone by the next attempt.
      if (found.entries.length >= entries.length) entries = found.entries;
      return entries.some(({ text }) => REQUEST_SUMMARY.test(text));
    };
    await poll(isComplete, { timeoutMs: LOG_DELAY_MS, everyMs: 100, signal });
  };
  await withDeadline(5 * SECOND, undefined, readUntilComplete).catch(() => undefined);
  for (const { text } of entries) warn(text);
  return entries.length > 0;
}

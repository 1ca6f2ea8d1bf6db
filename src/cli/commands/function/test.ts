/** The `clad function test` command, which calls a function and prints its response. */

import { pipeline } from "node:stream/promises";
import { HTTP_METHODS } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { tapped } from "../../../base/streams.ts";
import { DeadlineError } from "../../../base/time.ts";
import { callFunction } from "../../client/invoke.ts";
import { action, duration, oneOf, pair, repeated, text, unlisted } from "../../framework/flags.ts";
import { NAME } from "../../resources/common-flags.ts";
import { DBTYPE, requirePodLogs } from "./log.ts";

export const test = action({
  names: ["test"],
  summary: "call a function and print its response; the function needs no route",
  flags: {
    ...NAME,
    method: oneOf(HTTP_METHODS, "the HTTP method (default GET)"),
    header: repeated(pair(":", "a request header", "H")),
    body: text("the request body", "b"),
    query: repeated(pair("=", "a query parameter", "q")),
    subpath: text("the request path that the function receives"),
    timeout: duration("how long to wait for the response (default: the function's own timeouts)", "t"),
    dbtype: unlisted(DBTYPE),
  },
  async run(flags, session) {
    requirePodLogs(flags);
    const connection = await session.connect();
    await callFunction(connection, flags, async ({ status, body }) => {
      let endsLine = true;
      const noteEnd = (chunk: Buffer) => void (endsLine = chunk.at(-1) === 0x0a);
      await pipeline(tapped(body, noteEnd), process.stdout, { end: false });
      if (status < 400) return;
      // Without a newline, a terminal would show the error on the last line of the body.
      if (!endsLine) process.stderr.write("\n");
      throw new UserError(
        `The function answered ${status}. See "clad fn log -n ${connection.namespace} --name ${flags.name}".`,
      );
    }).catch((error: unknown) => {
      throw error instanceof DeadlineError
        ? new UserError(`There was ${error.message}. Raise --timeout.`)
        : error;
    });
  },
});

import { pipeline } from "node:stream/promises";
import { HTTP_METHODS } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { tapped } from "../../../base/streams.ts";
import { DeadlineError } from "../../../base/time.ts";
import { callFunction } from "../../client/invoke.ts";
import { action, duration, oneOf, pair, repeated, text, unlisted } from "../../framework/flags.ts";
import { NAME } from "../../resources/crud.ts";
import { DBTYPE, requirePodLogs } from "./log.ts";

export const test = action({
  names: ["test"],
  summary: "call a function, with or without a route, and print its answer",
  flags: {
    ...NAME,
    method: oneOf(HTTP_METHODS, "the method (default GET)"),
    header: repeated(pair(":", "a request header", "H")),
    body: text("the request's body", "b"),
    query: repeated(pair("=", "a query parameter", "q")),
    subpath: text("the path that the function sees"),
    timeout: duration("how long to wait (default: as long as the function may take)", "t"),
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
      // On a terminal, the error would run on from the body.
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

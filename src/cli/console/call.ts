/** Calls a function for the console's form. */

import { validateHeaderName, validateHeaderValue } from "node:http";
import { HTTP_METHODS } from "../../api/names.ts";
import { parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { KIB } from "../../base/streams.ts";
import type { CallResult, ConsoleApi } from "../../console/api-types.ts";
import { callFunction } from "../client/invoke.ts";
import type { Connection } from "../framework/context.ts";

const MAX_RESPONSE_BYTES = 256 * KIB;

export async function callView(
  connection: Connection,
  { name, method, path, headers, body }: Omit<ConsoleApi["call"]["fields"], "tenant">,
): Promise<CallResult> {
  if (!HTTP_METHODS.some((each) => each === method))
    throw new UserError(`Choose a method from ${HTTP_METHODS.join(", ")}.`);
  const type = parseJson(body) === undefined ? "text/plain; charset=utf-8" : "application/json";
  // A later header replaces an earlier one of the same name.
  const header = [...(body ? [["content-type", type] as [string, string]] : []), ...parseHeaders(headers)];
  const startedAt = performance.now();
  return callFunction(
    connection,
    { name, method, subpath: path, header, body: body || undefined },
    async (response) => {
      const chunks: Buffer[] = [];
      let size = 0;
      for await (const chunk of response.body as AsyncIterable<Buffer>) {
        chunks.push(chunk);
        if ((size += chunk.length) > MAX_RESPONSE_BYTES) break;
      }
      return {
        status: response.status,
        type: response.headers["content-type"] ?? "",
        ms: Math.round(performance.now() - startedAt),
        text: Buffer.concat(chunks).toString("utf8", 0, MAX_RESPONSE_BYTES),
        isTruncated: size > MAX_RESPONSE_BYTES,
      };
    },
  );
}

function parseHeaders(text: string): [string, string][] {
  return text.split(/\r?\n/).flatMap((line, i): [string, string][] => {
    if (!line.trim()) return [];
    const [, name = "", value = ""] = /^\s*([^:\s]+)\s*:(.*)$/.exec(line) ?? [];
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    } catch {
      throw new UserError(
        `Line ${i + 1} of the headers is not valid. Write each header on its own line, as Name: value.`,
      );
    }
    return [[name, value]];
  });
}

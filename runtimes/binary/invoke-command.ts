/** The command `clad-invoke`, with which a program or script in the binary runtime calls another function. */

import { createReadStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/base/errors.ts";
import { invoke } from "../invoke.ts";

const USAGE = 'Usage: clad-invoke [-X METHOD] [-H "NAME: VALUE"]... [-d TEXT | -d @FILE | -d @-] NAME';

/** Returns the headers of the request that the program is serving. The runtime has put them in variables. */
function servedHeaders(): Record<string, string | undefined> {
  const variables = Object.entries(process.env).filter(([name]) => name.startsWith("HTTP_"));
  return Object.fromEntries(
    variables.map(([name, value]) => [name.slice("HTTP_".length).toLowerCase().replaceAll("_", "-"), value]),
  );
}

function parseHeader(text: string): [string, string] {
  const colon = text.indexOf(":");
  if (colon < 1) throw new Error(`A header needs a name and a colon.\n${USAGE}`);
  return [text.slice(0, colon), text.slice(colon + 1)];
}

function bodyFrom(data: string | undefined): RequestInit["body"] {
  if (!data?.startsWith("@")) return data;
  return data === "@-" ? process.stdin : createReadStream(data.slice(1));
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      request: { type: "string", short: "X" },
      header: { type: "string", short: "H", multiple: true, default: [] },
      data: { type: "string", short: "d" },
    },
  });
  const [name, ...others] = positionals;
  if (!name || others.length > 0) throw new Error(USAGE);
  const response = await invoke(servedHeaders(), name, {
    method: values.request ?? (values.data === undefined ? "GET" : "POST"),
    headers: values.header.map(parseHeader),
    body: bodyFrom(values.data),
  });
  if (response.status >= 400)
    throw new Error(`${name} responded with ${response.status}: ${await response.text()}`);
  if (response.body) await pipeline(response.body, process.stdout);
}

// An unread stdin would keep the process running.
await main().catch((error: unknown) => {
  console.error(`clad-invoke: ${messageOf(error).trim()}`);
  process.exitCode = 1;
});
process.stdin.destroy();

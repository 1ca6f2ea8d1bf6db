import { randomUUID } from "node:crypto";
import { afterAll, expect, test } from "vitest";
import { scratch } from "../../test/support/commands.ts";
import { writeCode, type Code } from "../../test/support/runtime-servers.ts";
import type { SpecializeRequest } from "../api/protocol.ts";
import { requireCallableEntryPoint, unsupportedCodeError } from "./fission-image.ts";

const files = scratch();
afterAll(() => files.remove());

const write = (code: Code) => writeCode(files, randomUUID(), code);
const requestFor = (runtime: string | undefined, functionName = "") =>
  ({
    FetchReq: { package: { namespace: "shop" }, fissionImage: runtime && { runtime, environment: "old" } },
    LoadReq: { functionName, envVersion: 3 },
  }) as SpecializeRequest;

const APP = "\uFEFFfrom fastapi import FastAPI\r\napp = FastAPI()\r\n";

test.each<[Code, string]>([
  [APP, "app"],
  [{ "main.py": APP }, "app"],
  [{ "shop/api.py": APP }, "shop.api.app"],
  [{ "shop/__init__.py": APP, "shop.py": "" }, "shop.app"],
])("the app in %j with the entry point %s is refused, but only on Fission's image", (code, entryPoint) => {
  expect(() => requireCallableEntryPoint(write(code), requestFor("python", entryPoint))).toThrow(
    /"app" is a FastAPI app.*clad env update -n shop --name old --runtime python$/,
  );
  expect(() => requireCallableEntryPoint(write(code), requestFor(undefined, entryPoint))).not.toThrow();
});

// The responses are those of Fission's own servers.
test.each<[string, Code, string, string | undefined]>([
  ["node", "", '{"router":{"name":"SmartRouter"},"_basePath":"/","routes":[]}', "it exports a Hono app"],
  ["node", "export default { fetch(request) { return new Response() } }", "{}", "a Fetch handler"],
  ["node", { "index.mjs": "export async function fetch() {}" }, "{}", "a Fetch handler"],
  ["node", "export default async () => { fetch(url); await fetch(url)", "{}", undefined],
  ["node", "import 'a'; export default { fetch() {} }", '{"code":"ERR_MODULE_NOT_FOUND"}', undefined],
  ["python", "from cladding import invoke", "<!doctype html>", "it imports the module cladding"],
  ["python", APP, "<!doctype html>", 'no function "main", but a FastAPI app'],
  ["python", `${APP}def main():\n    return app.title`, "<!doctype html>", undefined],
])("when %s-env fails to load %j with %s, the cause is %s", (runtime, code, response, cause) => {
  expect(unsupportedCodeError(write(code), requestFor(runtime), response)?.message).toEqual(
    cause && expect.stringMatching(`${cause}.*--name old --runtime ${runtime}$`),
  );
});

/** Loads bundles in the server of Fission's node-env. It needs the same setup as runtime-cases.test.ts. */

import { networkInterfaces } from "node:os";
import { expect, test } from "vitest";
import { bundle } from "../../src/cli/archive/bundle.ts";
import { serveProgram } from "../support/program.ts";
import { installed, project } from "../support/projects.ts";
import { clientOf } from "../support/runtime-servers.ts";

const checkout = process.env.FISSION_ENVIRONMENTS_DIR;
const HANDLER = "async () => ({ status: 200, body: dep })";

test.runIf(checkout).each([
  ["app.ts", "", `import dep from "dep"; await 0; export default ${HANDLER};`],
  ["app.ts", "app.named", `import dep from "dep"; export const named = ${HANDLER};`],
  ["app.js", "", `const dep = require("dep"); module.exports = ${HANDLER};`],
  ["app.js", "app.named", `const dep = require("dep"); exports.named = ${HANDLER};`],
])("%s with the entry point %j (needs FISSION_ENVIRONMENTS_DIR)", async (name, functionName, source) => {
  const why = "Fission's server listens on every address, so run this in a network namespace of its own";
  expect(Object.keys(networkInterfaces()), why).toEqual(["lo"]);
  const dependency = installed("dep", {
    "index.js": 'module.exports = require("path").basename(__dirname);',
  });
  const { path, write } = project({ [name]: source, ...dependency });
  write({ "../userfunc/deployarchive": (await bundle(path(name))).code });

  const launch = (port: number) => ({
    command: [process.execPath, `${checkout}/nodejs/server.js`, "--port", String(port)],
  });
  const server = clientOf(await serveProgram(launch));
  const loaded = await server.post("/v2/specialize", {
    filepath: path("../userfunc/deployarchive"),
    functionName,
  });
  expect(loaded.status, server.output()).toBe(202);
  expect(await (await server.call("/")).text()).toBe("userfunc");
});

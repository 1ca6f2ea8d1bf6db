/** Tests that the Node.js runtime names the source line at which a bundle from the CLI throws while it loads. */

import { afterAll, describe, expect, test } from "vitest";
import { bundle } from "../../src/cli/archive/bundle.ts";
import { BUILT_IN_NODE, NODE_VERSIONS } from "../support/built-in-runtime.ts";
import { scratch } from "../support/commands.ts";
import { startRuntime } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const ENTRIES = {
  "app.ts": 'import "./lib/check.ts";\nexport default () => ({ status: 200 });',
  "app.cjs": 'require("./lib/check.ts");\nmodule.exports = () => ({ status: 200 });',
};

describe.each(NODE_VERSIONS)("on %s", (_, program) => {
  test.each([
    ["the built-in runtime", BUILT_IN_NODE],
    ["the runtime in place of Fission's image", {}],
  ])("%s names the source line", async (_, env) => {
    files.file("package.json", "{}");
    files.file("src/lib/check.ts", 'type Key = string;\n\nthrow new Error("no key");\nexport {};');
    const { specialize } = await startRuntime(files, "node", env, undefined, await program());
    for (const [name, source] of Object.entries(ENTRIES)) {
      const { code } = await bundle(files.file(`src/${name}`, source));
      const loaded = await specialize(name.replace(".", "-"), code, {});
      expect(await loaded.text()).toBe("no key (src/lib/check.ts, line 3)");
    }
  });
});

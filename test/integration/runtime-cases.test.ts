/**
 * Runs one table of functions on Cladding's runtimes and builders and on Fission's.
 * docs/guides/authors/runtimes.md explains how to run it on Fission's.
 */

import { randomUUID } from "node:crypto";
import { realpathSync, renameSync, readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import type { BuildResponse } from "../../src/api/protocol.ts";
import { SECOND } from "../../src/base/time.ts";
import { attempt, scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { serveProgram } from "../support/program.ts";
import { BINARY_CASES } from "../support/runtime-cases/binary.ts";
import type { Case, CaseOutcome } from "../support/runtime-cases/case.ts";
import { NODE_CASES } from "../support/runtime-cases/node.ts";
import { PYTHON_CASES } from "../support/runtime-cases/python.ts";
import {
  clientOf,
  python,
  startBuilder,
  startRuntime,
  writeCode,
  type Runtime,
} from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const CASES = (["node", "python", "binary"] as const).flatMap((runtime) =>
  ({ node: NODE_CASES, python: PYTHON_CASES, binary: BINARY_CASES })[runtime].map((each) => ({
    ...each,
    runtime,
  })),
);

/**
 * The runtimes and builders of Cladding or of Fission. `dir` is a folder of `files`. `build` turns its
 * `source` into its `deployarchive`, and returns the log if it fails.
 */
interface Implementation {
  build(runtime: Runtime, dir: string, env: object): Promise<string | undefined>;
  start(
    runtime: Runtime,
    dir: string,
    env: object,
  ): Promise<ReturnType<typeof clientOf> & { userfunc: string }>;
}

const ours: Implementation = {
  async build(runtime, dir, env) {
    const packages = join(files.dir, dir);
    const answer = await (await startBuilder(runtime, packages, env)).post("/", { srcPkgFilename: "source" });
    const { artifactFilename, buildLogs } = (await answer.json()) as BuildResponse;
    if (!answer.ok) return buildLogs;
    renameSync(join(packages, artifactFilename), join(packages, "deployarchive"));
  },
  start: async (runtime, dir, env) => ({
    ...(await startRuntime(files, runtime, env, dir)),
    userfunc: "/userfunc",
  }),
};

const checkout = process.env.FISSION_ENVIRONMENTS_DIR ?? "";
const BINARY_PORT = 8888;

const fissions: Implementation = {
  async build(runtime, dir, env) {
    const script = {
      node: "nodejs/builder/build.sh",
      python: "python/builder/defaultBuildCmd",
      binary: "binary/builder/build.sh",
    }[runtime];
    const [SRC_PKG, DEPLOY_PKG] = [join(files.dir, dir, "source"), join(files.dir, dir, "deployarchive")];
    const PATH = `${checkout}/python/.venv/bin:${process.env.PATH}`;
    const { status, stdout, stderr } = await attempt(
      [hasBusyBox() ? "/bin/sh" : "bash", join(checkout, script)],
      {
        cwd: SRC_PKG,
        env: { ...env, SRC_PKG, DEPLOY_PKG, PATH, npm_config_userconfig: join(files.dir, dir, "npmrc") },
      },
    );
    return status === 0 ? undefined : stdout + stderr;
  },
  async start(runtime, dir, env) {
    const userfunc = join(files.dir, dir);
    const launch = (port: number) => ({
      command: {
        node: [process.execPath, `${checkout}/nodejs/server.js`, "--port", String(port)],
        python: [`${checkout}/python/.venv/bin/python`, "-u", `${checkout}/python/server.py`],
        binary: [`${checkout}/binary/server`, "-i", join(userfunc, "copy")],
      }[runtime],
      env: { RUNTIME_PORT: String(port), USERFUNCVOL: userfunc, ...env },
    });
    return {
      ...clientOf(await serveProgram(launch, undefined, runtime === "binary" ? BINARY_PORT : 0)),
      userfunc,
    };
  },
};

const hasBusyBox = () => readFileSync(realpathSync("/bin/sh")).includes("BusyBox v");
const like = (text: string | RegExp): unknown =>
  typeof text === "string" ? text : expect.stringMatching(text);

async function check(
  implementation: Implementation,
  given: Case & { runtime: Runtime },
  outcome: CaseOutcome | string,
) {
  const { runtime, code, entryPoint = "", isBuilt, env = {}, request, atOnce = 1 } = given;
  const wanted = typeof outcome === "string" ? { text: outcome } : outcome;
  const dir = randomUUID();
  writeCode(files, join(dir, isBuilt ? "source" : "deployarchive"), code, isBuilt && 0o755);

  // npm would otherwise ask its registry about advisories and its own version.
  const failure =
    isBuilt && (await implementation.build(runtime, dir, { ...env, npm_config_offline: "true" }));
  if ("buildFails" in wanted) return expect(failure).toEqual(like(wanted.buildFails));
  expect(failure).toBeUndefined();

  const server = await implementation.start(runtime, dir, env);
  const loaded = await server.post("/v2/specialize", {
    filepath: `${server.userfunc}/deployarchive`,
    functionName: entryPoint,
  });
  const refusal = loaded.ok ? undefined : await loaded.text();
  if ("refused" in wanted) return expect(refusal).toEqual(like(wanted.refused));
  expect(refusal).toBeUndefined();

  const call = (patience: number) =>
    server.call(request?.path ?? "/", { ...request, signal: AbortSignal.timeout(patience) });
  if ("noAnswer" in wanted) return expect(call(2 * SECOND).then((answer) => answer.text())).rejects.toThrow();
  const { status = 200, text = /^/, headers = {}, log = /^/ } = wanted;
  for (const answer of await Promise.all(Array.from({ length: atOnce }, () => call(90 * SECOND)))) {
    expect([answer.status, await answer.text()]).toEqual([status, like(text)]);
    for (const [name, value] of Object.entries(headers)) expect(answer.headers.get(name)).toBe(value);
  }
  await eventually(() => expect(server.output()).toMatch(log), 10 * SECOND);
}

describe("Cladding's", () => {
  for (const each of CASES)
    test(`${each.runtime}: ${each.title}`, async ({ skip }) => {
      if (each.runtime === "python") await python.system().catch(() => skip("needs Python"));
      if (!each.needsBuiltIn) return check(ours, each, each.gives);
      await check(ours, { ...each, env: { CLADDING_RUNTIME: each.runtime } }, each.gives);
      await check(ours, each, { status: 500, text: /sends \{\} in its place.*--runtime node$/ });
    });
});

describe.runIf(checkout)("Fission's (needs FISSION_ENVIRONMENTS_DIR)", () => {
  beforeAll(() => {
    const why = "Fission's servers listen on every address, so run this in a network namespace of its own";
    expect(Object.keys(networkInterfaces()), why).toEqual(["lo"]);
  });

  for (const each of CASES)
    test(`${each.runtime}: ${each.title}`, async ({ skip }) => {
      if (each.needsBusyBox && !hasBusyBox()) skip("needs BusyBox as /bin/sh");
      await check(fissions, each, each.onFission ?? each.gives);
    });
});

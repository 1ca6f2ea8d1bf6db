/** Tests the npm package that users install, outside the checkout. */

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import type { Summary } from "../../src/local/state.ts";
import { functionReturning, NODE_IMAGE } from "../support/cluster.ts";
import { attempt, ROOT, scratch, succeed, words, type Scratch } from "../support/commands.ts";
import { request } from "../support/load.ts";

/** Creates a Git repository of the working tree's files, with nothing installed or built. */
async function bareCopy({ dir }: Scratch): Promise<string> {
  const copy = join(dir, "source");
  const listed = await succeed(words("git ls-files -z --cached --others --exclude-standard"));
  const present = listed.split("\0").filter((path) => path && existsSync(join(ROOT, path)));
  await succeed(["git", "init", "-q", copy]);
  await succeed(["cp", "--parents", "-P", ...present, copy]);
  await succeed(words("git add --all"), { cwd: copy });
  const identity = "-c user.name=test -c user.email=test@localhost -c commit.gpgsign=false";
  await succeed(words(`git ${identity} commit -q -m test`), { cwd: copy });
  return copy;
}

const SOURCES = {
  "npm pack": async (copy: string) =>
    join(copy, (await succeed(words("npm pack --silent"), { cwd: copy })).trim()),
  "a git URL": (copy: string) => Promise.resolve(`git+file://${copy}`),
};

test.each(Object.entries(SOURCES))(
  "from %s, clad starts a cluster and runs a function",
  async (_, sourceOf) => {
    const files = scratch();
    const cwd = join(files.file("app/package.json", "{}"), "..");
    const clad = (line: string) => [join(cwd, "node_modules/.bin/clad"), ...words(line)];
    onTestFinished(async () => {
      await attempt(clad("local down --dir cluster"), { cwd });
      files.remove();
    });
    const source = await sourceOf(await bareCopy(files));
    await succeed([...words("npm install --no-audit --no-fund --prefer-offline"), source], { cwd });
    await succeed(["rm", "-r", join(files.dir, "source")]);

    const started = await succeed(clad("local up --detach --dir cluster -o json"), { cwd });
    const summary = JSON.parse(started) as Summary & { console: string };
    const options = { cwd, env: { KUBECONFIG: summary.kubeconfig } };
    files.file("app/mine.js", functionReturning("installed"));
    await succeed(clad("tenant enable -n mine"), options);
    await succeed(clad(`env create -n mine --name node --poolsize 1 --image ${NODE_IMAGE}`), options);
    await succeed(clad("fn create -n mine --name mine --env node --code mine.js --url /mine"), options);
    expect((await request(summary.router, "/mine")).text).toBe("installed");
    expect((await request(summary.router, "/team-a/hello")).status).toBe(200);
    expect((await request(new URL(summary.console).origin, "/page.js")).status).toBe(200);

    // esbuild and ruff are not part of dist/, so npm must have installed them.
    files.file("app/word.ts", 'export const word: string = "bundled";');
    files.file(
      "app/mine.ts",
      'import { word } from "./word"; export default async () => ({ status: 200, body: word });',
    );
    await succeed(clad("fn update -n mine --name mine --code mine.ts"), options);
    expect(await succeed(clad("fn test -n mine --name mine"), options)).toBe("bundled");
    files.file("app/bad.py", "x = = 1");
    expect(
      (await attempt(clad("fn create --dry --name bad --env python --code bad.py"), options)).stderr,
    ).toContain("bad.py:1:5");

    await succeed(clad("init project --template webhook"), { cwd });
    expect(readFileSync(join(cwd, "project/.gitignore"), "utf8")).toContain("node_modules");
    await succeed(clad("init job --template scheduled-job"), { cwd });
    expect(await succeed(clad("spec validate --offline --specdir job/specs"), options)).toContain(
      "1 TimeTrigger",
    );

    const installed = join(cwd, "node_modules/cladding");
    expect(readFileSync(join(installed, "dist/THIRD-PARTY-NOTICES.txt"), "utf8")).toContain("undici");
    expect(existsSync(join(installed, "LICENSE"))).toBe(true);
  },
  600_000,
);

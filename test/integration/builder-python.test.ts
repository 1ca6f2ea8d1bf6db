/** Tests the built-in Python builder with the real pip and uv, and wheels from a local folder. */

import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { UV } from "../../runtimes/builder/python-project.ts";
import { scratch, succeed } from "../support/commands.ts";
import { startProjectBuilder } from "../support/project-builder.ts";
import { python } from "../support/runtime-servers.ts";
import { installOnce } from "../support/tools.ts";
import { writeWheel } from "../support/wheel.ts";

const files = scratch();
afterAll(() => files.remove());

const hasPython = await python.system().then(Boolean, () => false);
const pyproject = (dependency: string) =>
  `[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["${dependency}"]\n`;

/** Starts a builder whose only index is a folder that has version 1.0 of `word`. */
async function start(moreWheels = "") {
  const index = randomUUID();
  const publish = (version: string) => writeWheel(files, index, version, version);
  await publish("1.0");
  const links = join(files.dir, index);
  const env = { PIP_NO_INDEX: "1", PIP_FIND_LINKS: `${links} ${moreWheels}`, UV_OFFLINE: "1" };
  return { build: await startProjectBuilder(files, "python", env), publish, links };
}

/** Imports a module from a build's result as the runtime does, and returns its `WORD`. */
async function wordIn({ dir, log }: { dir: string; log: string }, module = "word") {
  const script = `import sys; sys.path.insert(0, sys.argv[1]); import ${module}; print(${module}.WORD, end="")`;
  return succeed([await python.interpreter(), "-I", "-B", "-c", script, dir]).catch(() => log);
}

describe.skipIf(!hasPython)("the Python builder", () => {
  test("installs pyproject.toml's dependencies for a src layout, and resolves them again in a fresh build", async () => {
    const { build, publish } = await start();
    const project = (text: string) => ({
      "pyproject.toml": `\uFEFF${pyproject("word>=1; python_version > '3'").replaceAll("\n", "\r\n")}`,
      "src/shop/__init__.py": "",
      "src/shop/main.py": `import word\nWORD = word.WORD + "${text}"`,
    });
    expect(await wordIn(await build(project("a")), "shop.main")).toBe("1.0a");
    await publish("1.1");
    const second = await build(project("b"));
    expect([second.isReused, await wordIn(second, "shop.main")]).toEqual([true, "1.0b"]);
    // The flags 3 say that the compiled file is checked against a hash, and not against a time.
    const [compiled] = readdirSync(join(second.dir, "__pycache__"));
    expect(readFileSync(join(second.dir, "__pycache__", compiled!))[4]).toBe(3);
    expect(await wordIn(await build(project("c"), { fresh: true }), "shop.main")).toBe("1.1c");
  });

  test("installs again when a file that requirements.txt names has changed, however indirectly", async () => {
    const { build } = await start();
    const project = async (word: string, main: string) => {
      const wheel = await writeWheel(files, "vendor", word);
      return {
        "requirements.txt": Buffer.from("\uFEFF-r requirements/base.txt\r\n", "utf16le"),
        "requirements/base.txt": "-rmore.txt # Relative to this file.",
        "requirements/more.txt": `./vendor/${wheel}`,
        [`vendor/${wheel}`]: readFileSync(join(files.dir, "vendor", wheel)),
        "main.py": main,
      };
    };
    expect(await wordIn(await build(await project("a", "1")))).toBe("a");
    expect(await build(await project("a", "2"))).toMatchObject({ ok: true, isReused: true });
    expect(await wordIn(await build(await project("b", "2")))).toBe("b");
  });

  test("installs an editable local package as a copy, from each build's own source", async () => {
    const { build } = await start();
    for (const word of ["a", "b"]) {
      const wheel = await writeWheel(files, "vendor", word);
      const built = await build({
        "requirements.txt": "-e ./lib",
        "lib/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]',
        "lib/own.py": `import shutil\ndef build_wheel(into, *_):\n    shutil.copy("../${wheel}", into)\n    return "${wheel}"`,
        [wheel]: readFileSync(join(files.dir, "vendor", wheel)),
      });
      expect(await wordIn(built)).toBe(word);
    }
  });

  test("honours uv.lock, and refuses one that is out of date", async () => {
    const uv = await installOnce([UV], async (dir) => {
      const pip = [await python.interpreter(), "-m", "pip"];
      await succeed([...pip, "download", "--dest", dir, UV]);
      await succeed([...pip, "install", "--no-index", "--find-links", dir, "--target", `${dir}/tool`, UV]);
      return dir;
    });
    const { build, publish, links } = await start(uv);
    const index = `[[tool.uv.index]]\nurl = "${links}"\nformat = "flat"\ndefault = true\n`;
    const manifest = pyproject("word>=1") + index;
    files.file("locked/pyproject.toml", manifest);
    const lock = ["lock", "--offline", "--no-cache", "--python", await python.interpreter()];
    await succeed([join(uv, "tool/bin/uv"), ...lock], { cwd: join(files.dir, "locked") });
    const code = { "pyproject.toml": manifest, "uv.lock": readFileSync(join(files.dir, "locked/uv.lock")) };
    await publish("1.1");
    expect(await wordIn(await build(code))).toBe("1.0");
    expect(await build({ ...code, "pyproject.toml": pyproject("word>=1.1") + index })).toMatchObject({
      ok: false,
      log: expect.stringContaining("uv lock"),
    });
  });

  test("refuses a project that it cannot build as its author expects, with the fix", async () => {
    const { build } = await start();
    for (const [code, message] of [
      [{ "pyproject.toml": pyproject("word"), "poetry.lock": "" }, 'poetry.lock. Run "poetry export'],
      [{ "Pipfile.lock": "" }, 'Run "pipenv requirements'],
      [
        { "pyproject.toml": "[project]\nname = shop" },
        "pyproject.toml is not valid TOML: Invalid value (at line 2",
      ],
      [{ "pyproject.toml": '[project.dependencies]\nword = "1"' }, "project.dependencies must be a list"],
    ] as const)
      expect(await build(code)).toMatchObject({ ok: false, log: expect.stringContaining(message) });
  });
});

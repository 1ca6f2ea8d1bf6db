import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { eventually } from "../../../test/support/eventually.ts";
import { sleepOrAbort, whenAborted } from "../../base/time.ts";
import { ConnectionError } from "../../kube/transport.ts";
import { redeployOnChange } from "./redeploy.ts";

/** Watches a folder. Each deploy records the content of `app`, and then runs `then`. */
async function watching(then: (signal: AbortSignal) => unknown = () => undefined) {
  const files = scratch();
  const app = files.file("app", "first");
  const deployed: string[] = [];
  const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  const stop = new AbortController();
  const running = redeployOnChange(
    {
      files: async () => (await readdir(files.dir, { recursive: true })).map((name) => join(files.dir, name)),
      async deploy(signal) {
        deployed.push(readFileSync(app, "utf8"));
        await then(signal);
      },
      afterFailure: () => Promise.resolve(false),
    },
    stop.signal,
  );
  onTestFinished(async () => {
    stop.abort();
    await running;
    stderr.mockRestore();
    files.remove();
  });
  const reaches = (...versions: string[]) => eventually(() => expect(deployed).toEqual(versions), 20_000);
  await reaches("first");
  return { dir: files.dir, app, deployed, reaches, errors: () => stderr.mock.calls.join("") };
}

test.each<[string, (file: string, text: string) => void]>([
  ["in place", (file, text) => writeFileSync(file, text)],
  ["by a rename", (file, text) => (writeFileSync(`${file}~`, text), renameSync(`${file}~`, file))],
  ["after moving the file away", (file, text) => (renameSync(file, `${file}~`), writeFileSync(file, text))],
  ["after deleting the file", (file, text) => (rmSync(file), writeFileSync(file, text))],
])("each save %s is deployed, even if the size stays the same", async (_, save) => {
  const { app, deployed } = await watching();
  for (const version of ["again", "third"]) {
    save(app, version);
    await eventually(() => expect(deployed.at(-1)).toBe(version), 20_000);
  }
});

test("a file in a new folder is a change, and an editor's temporary file is not", async () => {
  const { dir, deployed, reaches } = await watching();
  for (const name of [".app.swp", "app~", "4913", ".#app", "#app#", "app___jb_tmp___"])
    writeFileSync(join(dir, name), "x");
  await sleepOrAbort(600);
  expect(deployed).toEqual(["first"]);
  mkdirSync(join(dir, "lib"));
  writeFileSync(join(dir, "lib/new"), "x");
  await reaches("first", "first");
});

test("saves during a deploy end its wait, and the last of them is deployed after it", async () => {
  let [running, mostAtOnce] = [0, 0];
  const { app, deployed } = await watching(async (signal) => {
    mostAtOnce = Math.max(mostAtOnce, ++running);
    await whenAborted(signal);
    await sleepOrAbort(50);
    running--;
  });
  for (let i = 1; i <= 40; i++) {
    writeFileSync(app, `version ${i}`);
    await sleepOrAbort((i * 7) % 30);
  }
  await eventually(() => expect(deployed.at(-1)).toBe("version 40"), 20_000);
  expect(mostAtOnce).toBe(1);
});

test("a save is deployed when the cluster is reachable again, and the error is printed once", async () => {
  let failures = 0;
  const { app, reaches, errors } = await watching(() => {
    if (failures-- > 0)
      throw Object.assign(Object.create(ConnectionError.prototype), { message: "no route" });
  });
  failures = 2;
  writeFileSync(app, "again");
  await reaches("first", "again", "again", "again");
  expect(errors().match(/no route/g)).toHaveLength(1);
});

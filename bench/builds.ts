/** Times a deploy from source, beside npm and zip on the same files. */

import { rmSync } from "node:fs";
import { join } from "node:path";
import { functionReturning, type TestCluster } from "../test/support/cluster.ts";
import { scratch, succeed, words } from "../test/support/commands.ts";
import { range } from "../test/support/load.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);
const FILES_PER_DEPENDENCY = 20;

/** The dependencies are tarballs in the project, so that no registry's speed is measured. */
async function measure(cluster: TestCluster, dependencies: number): Promise<Row> {
  const files = scratch();
  const names = range(0, dependencies).map((i) => `library-${i}`);
  for (const name of names) {
    files.file(`${name}/package.json`, JSON.stringify({ name, version: "1.0.0" }));
    for (const i of range(0, FILES_PER_DEPENDENCY))
      files.file(`${name}/${i}.js`, `// ${name} ${i}\n`.repeat(300));
    await succeed(words(`tar --remove-files -czf ${name}.tgz ${name}`), { cwd: files.dir });
  }
  const deploy = (verb: string) =>
    timed(() =>
      cluster.clad(
        `fn ${verb} -n ${TENANT} --name with-${dependencies} --env built-in --src`,
        join(files.dir, "*"),
      ),
    );
  const write = (code: string, extra: string) => {
    const listed = [...names.map((name) => [name, name]), [extra, "library-0"]].map(([name, file]) => [
      name,
      `file:${file}.tgz`,
    ]);
    files.file("package.json", JSON.stringify({ dependencies: Object.fromEntries(listed) as unknown }));
    files.file("index.js", functionReturning(code));
  };
  write("first", "first");
  await deploy("create");

  const [installed, reused, baseline]: [number[], number[], number[]] = [[], [], []];
  for (const round of range(0, ROUNDS)) {
    write("new dependency", `extra-${round}`);
    installed.push(await deploy("update"));
    write("new code", `extra-${round}`);
    reused.push(await deploy("update"));
    const script = "npm install --no-package-lock --no-audit --offline && zip -qr all.zip .";
    baseline.push(await timed(() => succeed(words("sh -c", [script]), { cwd: files.dir })));
    for (const made of ["node_modules", "all.zip"]) rmSync(join(files.dir, made), { recursive: true });
  }
  files.remove();
  return {
    dependencies,
    "changed dependencies, ms": rounded(median(installed)),
    "changed code, ms": rounded(median(reused)),
    "npm and zip, ms": rounded(median(baseline)),
  };
}

export const builds: Benchmark = {
  summary: "clad fn update --src until the new code serves, compared with npm and zip (needs zip)",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      await cluster.environment(TENANT, "built-in", { runtime: { name: "node" } });
      return [await measure(cluster, 10), await measure(cluster, 100)];
    }),
};

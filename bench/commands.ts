/** Times the common commands of `clad`, beside those of Fission's CLI on the same embedded cluster. */

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SECOND, sleepOrAbort } from "../src/base/time.ts";
import { FISSION } from "../test/e2e/takeover/fission-install.ts";
import { functionReturning, type TestCluster } from "../test/support/cluster.ts";
import { CLAD, succeed, words } from "../test/support/commands.ts";
import { inParallel, range } from "../test/support/load.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 7);
const FISSION_CLI = join(FISSION.dir, "bin/fission-cli");

/** `noWait` makes a command return after its writes, as Fission's do. */
const CLIS = [
  { name: "clad", program: CLAD, noWait: "--nowait" },
  ...(existsSync(FISSION_CLI) ? [{ name: "fission", program: [FISSION_CLI], noWait: "" }] : []),
];
type Cli = (typeof CLIS)[number];

/** Returns the line to time, or nothing if this CLI cannot run it here. It may prepare files first. */
type LineOf = (cli: Cli, round: number) => string | false;

function rowTimer(cluster: TestCluster, cwd: string) {
  const env = { ...cluster.env, FISSION_NAMESPACE: "cladding", FISSION_DEFAULT_NAMESPACE: TENANT };
  return async (command: string, lineOf: LineOf = () => command, rounds = ROUNDS): Promise<Row> => {
    const samples = CLIS.map((): number[] => []);
    for (const round of range(0, rounds))
      for (const [i, cli] of CLIS.entries()) {
        const line = lineOf(cli, round);
        if (line)
          samples[i]?.push(await timed(() => succeed([...cli.program, ...words(line)], { cwd, env })));
        // The controllers' work for one command must not slow the next one.
        await sleepOrAbort(rounds < ROUNDS ? 15 * SECOND : 300);
      }
    const [clad = NaN, fission] = samples.map(median);
    const compared = {
      "fission, ms": fission ? rounded(fission) : "",
      ratio: fission ? rounded(clad / fission) : "",
    };
    return { command, "clad, ms": rounded(clad), ...compared };
  };
}

/** Writes specs with one archive, Package, Function and route for each function. Returns their folder. */
function writeSpecs(dir: string, name: string, functions: number): string {
  const documentsOf = (fn: string) => {
    writeFileSync(join(dir, name, `${fn}.js`), functionReturning(fn));
    const [ref, environment] = [
      { name: fn, namespace: TENANT },
      { name: "node", namespace: TENANT },
    ];
    const object = (kind: string, spec: object) => ({
      apiVersion: "fission.io/v1",
      kind,
      metadata: ref,
      spec,
    });
    const InvokeStrategy = { StrategyType: "execution", ExecutionStrategy: { ExecutorType: "poolmgr" } };
    return [
      { kind: "ArchiveUploadSpec", name: fn, include: [`${fn}.js`] },
      object("Package", { environment, deployment: { type: "url", url: `archive://${fn}` } }),
      object("Function", { environment, InvokeStrategy, package: { packageref: ref } }),
      object("HTTPTrigger", {
        relativeurl: `/${fn}`,
        methods: ["GET"],
        functionref: { type: "name", name: fn },
      }),
    ];
  };
  mkdirSync(join(dir, name, "specs"), { recursive: true });
  const documents = [
    { apiVersion: "fission.io/v1", kind: "DeploymentConfig", name, uid: name },
    ...range(0, functions).flatMap((i) => documentsOf(`${name}-${i}`)),
  ];
  writeFileSync(
    join(dir, name, "specs/all.yaml"),
    documents.map((each) => JSON.stringify(each)).join("\n---\n"),
  );
  return join(name, "specs");
}

async function measure(cluster: TestCluster, dir: string): Promise<Row[]> {
  mkdirSync(dir);
  const time = rowTimer(cluster, dir);
  // Fission's CLI does not find a Package whose reference has no namespace.
  const deploy = (i: number) =>
    cluster.deploy(TENANT, `f-${i}`, functionReturning("hi"), {
      spec: { package: { packageref: { namespace: TENANT, name: `f-${i}` } } },
    });
  const withCode =
    (verb: string): LineOf =>
    ({ name, noWait }, round) => {
      writeFileSync(join(dir, "code.js"), functionReturning(`${verb} ${round}`));
      return `fn ${verb} --name ${name}-${round} --env node --code code.js ${noWait}`;
    };
  await inParallel(range(0, 10), 8, deploy);
  const rows = [
    await time("--help"),
    await time("env list"),
    await time("fn list, with 10", () => "fn list"),
    await time("fn get", () => "fn get --name f-0"),
    await time("fn test", ({ name }) => name === "clad" && "fn test --name f-0"),
    await time("fn create", withCode("create")),
    await time("fn update", withCode("update")),
    await time(
      "route create",
      ({ name, noWait }, round) =>
        `route create --name ${name}-${round} --function f-0 --url /${name}/${round} ${noWait}`,
    ),
    await time("fn delete", ({ name }, round) => `fn delete --name ${name}-${round}`),
  ];
  await inParallel(range(10, 100), 8, deploy);
  rows.push(await time("fn list, with 100", () => "fn list"));
  for (const [size, rounds] of [
    [5, ROUNDS],
    [500, 1],
  ] as const) {
    const apply: LineOf = ({ name }, round) =>
      `spec apply --specdir ${writeSpecs(dir, `${name}-${size}-${round}`, size)}`;
    rows.push(
      await time(`spec apply, ${size} new`, apply, rounds),
      await time(`spec apply, ${size} unchanged`, apply, rounds),
    );
  }
  const bare = [];
  for (const _ of range(0, ROUNDS)) bare.push(await timed(() => succeed([process.execPath, "-e", ""])));
  return [...rows, { command: "Baseline: Node.js alone", "clad, ms": rounded(median(bare)) }];
}

export const commands: Benchmark = {
  summary: "the common commands, compared with Fission's CLI if FISSION_DIR has it",
  run: (dir) => withCluster(dir, (cluster) => measure(cluster, `${dir}-files`)),
};

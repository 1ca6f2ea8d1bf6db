import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { get } from "node:https";
import { basename, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Secrets } from "../../src/kube/kinds.ts";
import { locateBinaries } from "../../src/local/binaries/locate.ts";
import { onPath } from "../../src/local/paths.ts";
import { findRunning, readState } from "../../src/local/state.ts";
import { functionReading, startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { CLAD, succeed } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { files, summary } from "../support/fixtures.ts";
import { processTreeOf, processes } from "../support/processes.ts";

/** A function that ignores SIGTERM and starts a child process. */
const IGNORES_SIGTERM = `process.removeAllListeners("SIGTERM").on("SIGTERM", () => {});
require("child_process").spawn(process.execPath, ["-e", "setInterval(() => {}, 1000) // grandchild"]);
module.exports = async () => ({ status: 200, body: "stubborn" });`;

/** Returns a PATH with only the cluster's programs and `sleep`, and so without Python or bubblewrap. */
async function barePath(): Promise<string> {
  const bin = join(files.dir, `bin-${randomBytes(3).toString("hex")}`);
  const progress = { step: () => undefined, bytes: () => undefined };
  const binaries = await locateBinaries({ env: process.env, progress, signal: new AbortController().signal });
  mkdirSync(bin);
  for (const path of [...Object.values(binaries), (await onPath("sleep"))[0]!])
    symlinkSync(path, join(bin, basename(path)));
  return bin;
}

function clusterDir(name: string): string {
  const dir = join(files.dir, name);
  onTestFinished(async () => void (await stopLocal(dir, "--purge")));
  return dir;
}

async function connect(access: Parameters<typeof TestCluster.connect>[0]) {
  const cluster = await TestCluster.connect(access);
  onTestFinished(() => cluster.kube.close());
  return cluster;
}

test.each([
  ["SIGINT", "as it is"],
  ["SIGKILL", "as it is"],
  ["SIGKILL", "without bubblewrap"],
] as const)("%s leaves no process behind, on this machine %s", async (signal, machine) => {
  const dir = clusterDir(`stopped by ${signal}`);
  const [node = "", ...args] = [...CLAD, "local", "up", "--empty", "--dir", dir];
  const env = machine === "as it is" ? process.env : { ...process.env, PATH: await barePath() };
  const up = spawn(node, args, { env, stdio: "ignore" });
  const cluster = await connect(
    await eventually(async () => (await findRunning(dir))!.summary ?? Promise.reject(new Error("starting"))),
  );
  await cluster.tenant("team").then(() => cluster.environment("team"));
  expect((await cluster.call(await cluster.deploy("team", "stubborn", IGNORES_SIGTERM))).text).toBe(
    "stubborn",
  );

  const family = await processTreeOf(up.pid!);
  for (const program of ["etcd", "kube-apiserver", "serve router", "fetcher.cjs", "grandchild"]) {
    expect(family.map(({ command }) => command)).toContainEqual(expect.stringContaining(program));
  }
  up.kill(signal);
  expect(await once(up, "exit")).toEqual(signal === "SIGINT" ? [0, null] : [null, signal]);
  await eventually(async () => {
    const left = (await processes()).filter(({ pid, command }) =>
      family.some((member) => member.pid === pid && member.command === command),
    );
    expect(left).toEqual([]);
  }, 20_000);
});

test("the cluster runs without Python or bubblewrap, and its state survives a kill and a stop", async () => {
  const dir = clusterDir("bare");
  // Run the cluster as users do, without the tuning for tests.
  const options = { env: { PATH: await barePath(), CLADDING_DISPOSABLE_CLUSTER: "" } };
  const first = await startLocal(dir, "", options);
  expect(first.examples).toEqual([`${first.router}/team-a/hello`]);
  expect(first.notes).toEqual([
    expect.stringContaining("$SECRETS_DIR"),
    expect.stringMatching(/not available.*no python3/),
  ]);
  expect(await startLocal(dir)).toEqual(first);

  const cluster = await connect(first);
  const large = files.file(
    "large.js",
    `${functionReading("team-a/db/password")} // ${randomBytes(200_000).toString("hex")}`,
  );
  await cluster.kube.patch(
    Secrets,
    { namespace: "platform", name: "db" },
    { stringData: { password: "rotated" } },
  );
  await cluster.clad("fn create -n team-a --name kept --env node --secret db --url /kept --code", large);
  expect((await cluster.call("/kept")).text).toBe("rotated");

  const kill = async () => {
    process.kill((await findRunning(dir))!.pid, "SIGKILL");
    await eventually(async () =>
      expect((await processes()).filter(({ command }) => command.includes(dir))).toEqual([]),
    );
  };
  for (const stop of [kill, () => stopLocal(dir)]) {
    await stop();
    expect(await startLocal(dir, "", options)).toEqual({
      ...first,
      console: expect.stringContaining("#token="),
    });
    expect(await cluster.call("/kept")).toMatchObject({ status: 200, text: "rotated" });
  }

  await stopLocal(dir, "--purge");
  expect(existsSync(dir)).toBe(false);
}, 400_000);

test("the env file gives a shell clad, kubectl and the router", async () => {
  const output = await succeed(
    ["sh", "-c", `. "$0" && clad tenant list && kubectl get nodes && echo "$ROUTER"`, summary.env],
    { cwd: files.dir },
  );
  expect(output).toMatch(/team-a[^]*local +Ready[^]*http:\/\/127\.0\.0\.1/);
});

test("the API server, etcd and the node reject other users of this machine", async () => {
  const base = (await readState(summary.dir))!.portBlock!;
  const pki = (name: string) => readFileSync(join(summary.dir, "pki", name));
  const ask = (port: number, path: string, identity?: string) =>
    new Promise((resolve) => {
      const client = identity ? { cert: pki(`${identity}.crt`), key: pki(`${identity}.key`) } : {};
      get({ host: "127.0.0.1", port, path, rejectUnauthorized: false, agent: false, ...client }, (response) =>
        resolve(response.resume().statusCode),
      ).on("error", () => resolve("refused"));
    });
  const [api, etcd, peer, node] = [base + 2, base + 3, base + 4, base + 5];

  expect([await ask(api, "/version"), await ask(api, "/version", "admin")]).toEqual([401, 200]);
  expect([
    await ask(etcd, "/version"),
    await ask(etcd, "/version", "admin"),
    await ask(etcd, "/version", "etcd-client"),
  ]).toEqual(["refused", "refused", 200]);
  expect(await ask(peer, "/version")).toBe("refused");
  expect([await ask(node, "/pods"), await ask(node, "/pods", "apiserver")]).toEqual(["refused", 501]);
});

/** Tests how `clad fn log` and `clad fn test` find the log lines of one request. */

import { beforeAll, expect, test } from "vitest";
import { startBackgroundCli } from "../support/background-cli.ts";
import { functionReturning } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const namespace = "fn-log";
const logOf = (name: string) => `fn log -n ${namespace} --name ${name} --request-id`;
const call = (target: string, id: string) =>
  cluster.call(target, { headers: { "x-fission-request-id": id } });
const linesOf = (output: string) =>
  output
    .replace(/\d+ ms/g, "N ms")
    .trim()
    .split("\n");

/** Logs `?say=` as often as `?times=` says, and can then throw, exit or wait. */
const TALKER = `
module.exports = async ({ request: { query } }) => {
  for (let i = 0; i < (query.times ?? 1); i++) console.log(query.say);
  if ("fail" in query) throw new Error("out of stock");
  if ("exit" in query) await new Promise(() => setTimeout(() => process.exit(1), 100));
  if ("wait" in query) await new Promise((resolve) => setTimeout(resolve, Number(query.wait)));
  return { status: 200, body: process.env.HOSTNAME };
};`;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { runtime: { name: "node" } });
});

test("fn log finds a request's lines in every pod, in order, however old they are, and follows them", async () => {
  const spec = runBy("newdeploy", { MinScale: 2, MaxScale: 2 });
  const path = await cluster.deploy(namespace, "talker", TALKER, { spec });
  const pods = new Set<string>();
  await eventually(async () => expect(pods.add((await call(`${path}?say=hi`, "other")).text).size).toBe(2));
  const said = ["one", "two", "three", "four"];
  pods.clear();
  for (const word of said) pods.add((await call(`${path}?say=${word}`, "abc")).text);
  expect(pods.size).toBe(2);
  for (const id of ["abcd", "ab"]) await call(`${path}?say=[abc]+later&times=3000`, id);

  const expected = (words: string[]) => words.map((word) => `[abc] ${word}`);
  const spoken = (output: string) => linesOf(output).filter((line) => line !== "[abc] GET / 200 N ms");
  const output = await cluster.clad(logOf("talker"), "abc\r");
  expect([spoken(output), linesOf(output).length]).toEqual([expected(said), 8]);
  const last = await cluster.tryClad(`${logOf("talker")} abcd --recordcount 2`);
  expect([linesOf(last.stdout), last.stderr]).toEqual([
    ["[abcd] [abc] later", "[abcd] GET / 200 N ms"],
    expect.stringContaining("the last 2 of the request's 3001 lines"),
  ]);

  const follower = startBackgroundCli(`${logOf("talker")} abc -f`, {
    env: { ...process.env, ...cluster.env },
  });
  await follower.prints("four");
  await call(`${path}?say=unrelated`, "other");
  await call(`${path}?say=five`, "abc");
  await follower.prints("five");
  expect([await follower.stop(), spoken(follower.output())]).toEqual([0, expected([...said, "five"])]);

  await call(`${path}?say=bye&exit`, "crash");
  await eventually(async () => {
    const statuses = (await cluster.servingPods(namespace, "talker")).flatMap(
      ({ status }) => status!.containerStatuses!,
    );
    expect(statuses.some(({ restartCount }) => restartCount > 0)).toBe(true);
  });
  expect(await cluster.clad(`${logOf("talker")} crash`)).toContain("[crash] bye\n");
});

test("fn log says why it has found no line", async () => {
  const why = async (name: string, id = "abc") => {
    const { status, stderr } = await cluster.tryClad(logOf(name), id);
    expect(status).toBe(1);
    return stderr;
  };
  const path = await cluster.deploy(namespace, "quiet", functionReturning("ok"));
  expect(await why("quiet", "")).toContain("--request-id is empty");
  expect(await why("quiet")).toContain("has no pod now");
  await cluster.call(path);
  await cluster.recordedPods(namespace, "quiet");
  expect(await why("quiet")).toContain("may have expired");

  await cluster.environment(namespace, "image");
  await cluster.call(await cluster.deploy(namespace, "plain", functionReturning("ok"), { env: "image" }));
  await cluster.recordedPods(namespace, "plain");
  expect(await why("plain")).toContain("clad env update --name image --runtime");
});

test("fn test prints the id and the lines of a call that fails, and of no other", async () => {
  await cluster.deploy(namespace, "failing", TALKER, { spec: { functionTimeout: 2 } });
  const fnTest = (flags: string) => cluster.tryClad(`fn test -n ${namespace} --name failing ${flags}`);
  const failed = await fnTest("-q say=checking -q fail=1");
  const id = /answered 500\. The request's id is ([\w-]+)\./.exec(failed.stderr)![1];
  expect(failed.status).toBe(1);
  expect(failed.stderr).toContain(`[${id}] checking\n`);
  expect(failed.stderr).toContain("out of stock");
  expect(await fnTest("-q say=fine")).toMatchObject({ status: 0, stderr: "" });

  const { stderr } = await fnTest("-q say=slow -q wait=4000 -H X-Fission-Request-ID:mine");
  expect(stderr).toMatch(/^\[mine\] slow\n.*--fntimeout\. The request's id is mine\.\n$/s);
});

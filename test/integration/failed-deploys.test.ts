/** Tests what the commands for versions do after a deploy that could not start, and after a deletion. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { Secrets } from "../../src/kube/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";

const namespace = "failed-deploys";
let member: Awaited<ReturnType<typeof asMember>>;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2, runtime: { name: "node" } });
  member = await asMember(cluster, files, namespace, "admin");
});
afterAll(() => cluster.dropTenant(namespace));

const clad = (line: string, ...more: string[]) => member.clad(`-n ${namespace} ${line}`, ...more);
const tryClad = (line: string, ...more: string[]) => member.tryClad(`-n ${namespace} ${line}`, ...more);
const create = (name: string, more = "") =>
  clad(
    `fn create --name ${name} --env node ${more} --code`,
    files.file("one.js", 'module.exports = async () => ({ status: 200, body: "one" });'),
  );

test("a new alias and a later rollback skip a deploy that named a missing Secret", async () => {
  await create("typo");
  expect((await tryClad("fn update --name typo --env-from-secret mistyped")).status).toBe(1);

  await clad("alias create --name stable --function typo");
  expect(await clad("fn test --name typo --alias stable")).toBe("one");
  await cluster.kube.create(Secrets, { metadata: { namespace, name: "right" }, stringData: { K: "v" } });
  expect((await tryClad("fn update --name typo --env-from-secret right/mistyped")).status).toBe(1);
  await clad("fn update --name typo --env-from-secret right/K");
  expect(await clad("fn rollback --name typo")).toContain("from typo-v4 to typo-v1");
});

test("a version counts as loaded once its Secret exists", async () => {
  await create("late");
  expect((await tryClad("fn update --name late --env-from-secret late")).status).toBe(1);
  expect(await clad("fn versions --name late")).toMatch(/late-v2 .* failed to load/);

  await cluster.kube.create(Secrets, { metadata: { namespace, name: "late" }, stringData: { K: "v" } });
  await eventually(async () =>
    expect(await clad("fn versions --name late")).toMatch(/late-v2 .* loaded +live/),
  );
});

test("a function that is deleted and created again uses the route that it left", async () => {
  const url = `--url /${namespace}/again`;
  await create("again", url);
  await clad("fn delete --name again");
  expect(await create("again", url)).toMatch(/is used again\n.*runs version again-v1/);
  expect((await cluster.call(`/${namespace}/again`)).text).toBe("one");

  // An open route must not stand in for a protected one.
  await clad("fn delete --name again");
  await expect(create("again", `${url} --auth key`)).rejects.toThrow();
});

test("the error for a mistyped name suggests a command that a member may run", async () => {
  expect((await tryClad("alias get --name missing")).stderr).toContain(
    `"kubectl get functionaliases -n ${namespace}"`,
  );
});

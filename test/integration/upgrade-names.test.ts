/**
 * Tests that tenants and backups of the last release, which have no tenant ids, keep their keys and archives.
 */

import { cpSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { Signer } from "../../src/auth/sign.ts";
import { FakeVelero } from "../support/backup/fake-velero.ts";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { buildRelease } from "../support/release.ts";
import { namesOn } from "../support/reused-name.ts";
import { storageClient } from "../support/storage/service.ts";

const files = scratch();
const dir = join(files.dir, "cluster");
const backup = new FakeVelero();
const stored: Record<string, { signer: Signer; archive: string }> = {};
let cluster: TestCluster;
let storage: ReturnType<typeof storageClient>;

async function start(clad?: string[]) {
  const summary = await startLocal(dir, "--empty", { clad });
  cluster = await TestCluster.connect({ ...summary, clad });
  storage = storageClient(summary.storage);
  await backup.attach(cluster);
}

const ownArchive = (name: string, status: number) =>
  eventually(async () => {
    const signer = await namesOn(cluster).signerOf(name);
    expect((await storage.get(signer, stored[name]!.archive)).status).toBe(status);
    return signer;
  });

beforeAll(async () => {
  await start((await buildRelease()).clad);
  for (const name of ["kept", "disabled", "deleted"]) {
    await cluster.tenant(name);
    const signer = await namesOn(cluster).signerOf(name);
    stored[name] = { signer, archive: await storage.upload(signer) };
  }
  await backup.backup();
  cpSync(join(dir, "archives"), join(files.dir, "archives"), { recursive: true });
  for (const name of ["disabled", "deleted"]) await cluster.clad(`tenant disable -n ${name}`);
  await namesOn(cluster).deleteNamespace("deleted");
  await cluster.clad("local down --dir", dir);
  cluster.kube.close();
  await start();
});

afterAll(async () => {
  cluster.kube.close();
  await stopLocal(dir);
  files.remove();
});

test.each(["kept", "disabled"])("the %s tenant gets an id, and keeps its keys and archives", async (name) => {
  await cluster.clad(`tenant enable -n ${name}`);
  await namesOn(cluster).identified(name, "IdRecorded");
  expect(await namesOn(cluster).idsOf(name)).toHaveLength(1);
  expect(await ownArchive(name, 200)).toEqual(stored[name]!.signer);
});

test("a namespace that was deleted before the upgrade is a new tenant when it is created again", async () => {
  await cluster.clad("tenant enable -n deleted");
  expect(await ownArchive("deleted", 404)).not.toEqual(stored.deleted!.signer);
  await cluster.clad("tenant enable -n deleted --reclaim");
  expect(await ownArchive("deleted", 200)).toEqual(stored.deleted!.signer);
});

test("a namespace that is restored from a backup of the release is identified by its keys", async () => {
  await namesOn(cluster).deleteNamespace("kept");
  await backup.restore({ namespaces: ["kept"] });
  await namesOn(cluster).identified("kept", "IdRecorded");
  expect(await ownArchive("kept", 200)).toEqual(stored.kept!.signer);
});

test("a whole backup of the release is restored into a new install", async () => {
  cluster.kube.close();
  await stopLocal(dir, "--purge");
  await start();
  cpSync(join(files.dir, "archives"), join(dir, "archives"), { recursive: true });
  const derived = ["pods", "replicasets.apps"];
  await backup.restore({ kinds: backup.kinds.filter((kind) => !derived.includes(kind)) });
  for (const name of Object.keys(stored)) {
    await namesOn(cluster).identified(name, "IdRecorded");
    await ownArchive(name, 200);
  }
});

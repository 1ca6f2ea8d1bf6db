/**
 * Tests the chart with S3 storage. The S3 server listens on a node address that exists only in the tests'
 * network namespace.
 */

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Pods } from "../../src/kube/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { largeFunction } from "../support/member.ts";
import { findMinio, MINIO_KEYS, startMinio } from "../support/minio.ts";
import { callOnceRouted, cluster, files, installChart, leaderOf, ownNode } from "./fixtures.ts";
import { NODE_1 } from "./node/config.ts";

const program = ownNode && (await findMinio());

test.skipIf(!program)("two replicas share a bucket, and one keeps serving when the other stops", async () => {
  const minio = await startMinio(program!, join(files.dir, "s3"), { host: NODE_1.ip });
  onTestFinished(() => minio.stop());
  const entries = Object.entries(MINIO_KEYS).map(([name, value]) => `--from-literal ${name}=${value}`);
  await cluster.kubectl(`create secret generic s3 -n cladding ${entries.join(" ")}`);
  const s3 = Object.entries({
    endPoint: minio.url,
    bucketName: "functions",
    subDir: "prod",
    existingSecret: "s3",
  });
  const values = s3.map(([name, value]) => `--set persistence.s3.${name}=${value}`).join(" ");
  await Promise.all([
    installChart(`--reuse-values --set persistence.storageType=s3,storagesvc.replicas=2 ${values}`),
    cluster.clad("tenant enable -n bucketed").then(() => cluster.environment("bucketed")),
  ]);

  const code = largeFunction(files, "from S3", 12e6);
  await cluster.clad("fn create -n bucketed --name large --env node --url /bucketed/large --code", code);
  expect(await cluster.clad("archive list -n bucketed")).toContain("prod/_tenant_/bucketed/");

  const replicas = (await cluster.pods("cladding", "svc=storagesvc")).map(({ metadata }) => metadata.name);
  expect(replicas).toHaveLength(2);
  const leader = await eventually(async () => {
    const name = await leaderOf("storagesvc");
    expect(replicas).toContain(name);
    return name!;
  });
  await cluster.kube.delete(Pods, { namespace: "cladding", name: leader });
  expect(await callOnceRouted("/bucketed/large")).toMatchObject({ status: 200, text: "from S3" });
  await eventually(async () => {
    expect([leader, "", undefined]).not.toContain(await leaderOf("storagesvc"));
    const ledger = "get configmaps -n cladding -l cladding.dev/ledger=archives,cladding.dev/tenant=bucketed";
    expect(await cluster.kubectl(`${ledger} -o jsonpath={..record}`)).toContain('"state":"used"');
  });
});

/** Tests that this build opens an embedded cluster that the last release has written. */

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { NODE_IMAGE, startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { buildRelease } from "../support/release.ts";
import { storeWithRelease } from "../support/upgrade-state.ts";

test("an embedded cluster's folder from the last release opens with nothing lost", async () => {
  const files = scratch();
  const dir = join(files.dir, "cluster");
  onTestFinished(() => stopLocal(dir).then(() => files.remove()));

  const { clad } = await buildRelease();
  const summary = await startLocal(dir, "--empty --propagation-namespace platform", { clad });
  const released = await TestCluster.connect({ ...summary, clad });
  const expectNothingLost = await storeWithRelease(released, files);
  await released.clad("local down --dir", dir);
  released.kube.close();

  const upgraded = await TestCluster.connect(await startLocal(dir, "--empty"));
  await expectNothingLost(upgraded).finally(() => upgraded.kube.close());
}, 400_000);

test("the examples that the last release deployed keep their image, and still respond", async () => {
  const files = scratch();
  const dir = join(files.dir, "cluster");
  onTestFinished(() => stopLocal(dir).then(() => files.remove()));

  const { examples } = await startLocal(dir, "", { clad: (await buildRelease()).clad });
  await stopLocal(dir);

  const upgraded = await TestCluster.connect(await startLocal(dir));
  onTestFinished(() => upgraded.kube.close());
  expect(examples).not.toEqual([]);
  for (const url of examples) await upgraded.waitForResponse(new URL(url).pathname, 200);
  expect(await upgraded.kubectl("get environment node -n team-a -o jsonpath={.spec.runtime}")).toBe(
    JSON.stringify({ image: NODE_IMAGE }),
  );
  // The README of that release deploys this file to Fission's image.
  await upgraded.clad("fn create -n team-a --name again --env node --code examples/hello.js --url /again");
  await upgraded.waitForResponse("/again", 200);
}, 400_000);

/** Tests that this build opens an embedded cluster that the last release has written. */

import { join } from "node:path";
import { onTestFinished, test } from "vitest";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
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

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Kind, Ref } from "../../kube/objects.ts";
import { Volumes } from "./volumes.ts";

test("a failed sync waits for all of its writes before it throws", async () => {
  const files = scratch();
  onTestFinished(() => files.remove());
  const get = (_: Kind, { name }: Ref) =>
    name === "slow"
      ? sleepOrAbort(50).then(() => ({ data: { key: "" } }))
      : Promise.reject(new Error("aborted"));
  const volumes = ["failing", "slow"].map((name) => ({ name, secret: { secretName: name } }));
  const pod = { spec: { containers: [], volumes } };
  const scope = { kube: { get } as unknown as KubeClient, pod, signal: new AbortController().signal };

  await expect(new Volumes(scope, files.dir).sync()).rejects.toThrow("aborted");
  expect(readdirSync(join(files.dir, "volumes", "slow"))).toContain("key");
});

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Kind, Ref } from "../../kube/objects.ts";
import { run } from "../child-process.ts";
import { findBubblewrap, sandboxed } from "./sandbox.ts";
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

test.for([false, true])(
  "a volume is mounted inside another, also after a restart (sandbox: %s)",
  async (isSandboxed, { skip }) => {
    const [files, { signal }] = [scratch(), new AbortController()];
    onTestFinished(() => files.remove());
    const bubblewrap = isSandboxed ? await findBubblewrap(signal) : undefined;
    if (isSandboxed && !bubblewrap) skip("bubblewrap is not available");
    const kube = { get: () => Promise.resolve({ data: { key: btoa("value") } }) } as unknown as KubeClient;
    const volumeMounts = [
      { name: "inner", mountPath: "/secrets/own" },
      { name: "outer", mountPath: "/secrets" },
    ];
    const container = { name: "runtime", volumeMounts };
    const spec = {
      containers: [container],
      volumes: [
        { name: "inner", secret: { secretName: "s" } },
        { name: "outer", emptyDir: {} },
      ],
    };
    const volumes = new Volumes({ kube, pod: { spec }, signal }, files.dir);
    await volumes.sync();

    for (const start of ["first", "second"]) {
      const root = await volumes.createRoot(container, isSandboxed);
      const check = ["/bin/sh", "-c", '[ "$(cat /secrets/own/key)" = value ]'];
      if (bubblewrap)
        expect(
          await run(sandboxed(bubblewrap, volumes.mountsOf(container), check), signal),
          start,
        ).toMatchObject({ ok: true });
      else expect(readFileSync(join(root, "secrets/own/key"), "utf8"), start).toBe("value");
    }
  },
);

/** Checks that adding a tenant does not disturb the others, and that the manifests in examples/ work. */
import { expect, test } from "vitest";
import { Secrets } from "../../src/kube/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary, withoutPython } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

test("a new tenant deploys and serves a function, and no request of another tenant fails", async () => {
  await cluster.call("/team-a/hello");
  await cluster.recordedPods("team-a", "hello");
  const untouched = async () => [
    ...(await cluster.podAndContainerIds("team-a")),
    ...(await cluster.podAndContainerIds("cladding")),
  ];
  let before: string[] = [];

  const load = await underLoad(summary.router, "/team-a/hello", async () => {
    // Wait for any pod that an earlier test left draining, so that its removal does not count as a change.
    await eventually(async () => expect(await cluster.pods("team-a")).toHaveLength(1));
    before = await untouched();
    expect((await cluster.kube.get(Secrets, { namespace: "team-c", name: "db" }))?.data).toBeUndefined();

    await cluster.clad("tenant enable -n team-c");
    await cluster.clad("env create -n team-c --name node --runtime node");
    await cluster.clad(
      "fn create -n team-c --name hello --env node --code examples/hello.ts --secret db --url /team-c/hello",
    );
    expect(await cluster.call("/team-c/hello")).toMatchObject({
      status: 200,
      text: "Hello from team-c, in TypeScript. The database user is shop.",
    });
  });

  expect(load.failures).toEqual([]);
  expect(load.succeeded).toBeGreaterThan(10);
  expect(load.bodies).toEqual(["Hello from team-a, in Node.js. The database user is shop."]);
  expect(before).toHaveLength(2 + 8);
  expect(await untouched()).toEqual(before);
});

test.skipIf(withoutPython)("the Python example reads the propagated Secret", async () => {
  expect((await cluster.call("/team-b/hello")).text).toBe(
    "Hello from team-b, in Python. The database user is shop.",
  );
});

test("the examples are manifests that kubectl takes as they are", async () => {
  expect(await cluster.kubectl("apply --dry-run=server --validate=strict -f examples")).toContain(
    "function.fission.io/hello",
  );
});

import { expect, test } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation, Label } from "../../api/names.ts";
import { Cache } from "../../kube/cache.ts";
import type { Ref } from "../../kube/objects.ts";
import { RetiredPods } from "./retired-pods.ts";

test("a function's retired pods are sent to the routers until all of them have responded", async () => {
  const pods = Object.assign(new Cache<FunctionPod>(), { isSynced: () => true });
  const [sent, responses] = [[] as string[][], [false, true]];
  const pollRouters = (uids: string[]) => {
    sent.push(uids);
    return Promise.resolve({ allReadyResponded: responses.shift() });
  };
  const retired = new RetiredPods(
    { pods, tenants: { toTenantRef: (ref: Ref) => ref } } as never,
    { pollRouters } as never,
  );
  const pod = (name: string, fn: string, annotations = {}) => ({
    metadata: {
      namespace: "shop",
      name,
      uid: name,
      resourceVersion: "1",
      labels: { [Label.functionName]: fn },
      annotations,
    },
  });
  const draining = { [Annotation.drainUntil]: "2030-01-01T00:00:00Z" };
  for (const each of [
    pod("kept", "f"),
    pod("drained", "f", draining),
    pod("gone", "f"),
    pod("other", "g", draining),
  ])
    pods.applyWatchEvent(each, false);
  pods.applyWatchEvent(pod("gone", "f"), true);

  const confirm = () => retired.confirm({ namespace: "shop", name: "f" }, new AbortController().signal);
  expect([await confirm(), await confirm(), await confirm()]).toEqual([false, true, true]);
  expect(sent).toEqual([
    ["drained", "gone"],
    ["drained", "gone"],
  ]);
});

import { expect, test } from "vitest";
import { functionOf, isRoutable, stateOf, type FunctionPod } from "./function-pods.ts";

function serving({ uid = "uid", containerID = "c1", hostNetwork = false, ready = "True" } = {}): FunctionPod {
  return {
    metadata: {
      namespace: "mine",
      name: "pod",
      uid,
      resourceVersion: "1",
      labels: { functionName: "f", functionNamespace: "theirs", "fission.io/served": "true" },
      annotations: { "cladding.dev/specialized-for": "uid/c1" },
    },
    spec: { containers: [], hostNetwork },
    status: {
      conditions: [{ type: "Ready", status: ready }],
      containerStatuses: [
        {
          name: "node",
          image: "",
          imageID: "",
          containerID,
          ready: true,
          restartCount: 0,
          state: { running: {} },
        },
      ],
    },
  };
}

test("a specialization holds for one pod and one container: not after a restore, nor after a restart", () => {
  expect([serving(), serving({ uid: "restored" }), serving({ containerID: "c2" })].map(stateOf)).toEqual([
    "serving",
    "void",
    "void",
  ]);
});

test("neither an unready pod nor one on the host's network is routed to", () => {
  expect([serving(), serving({ ready: "False" }), serving({ hostNetwork: true })].map(isRoutable)).toEqual([
    true,
    false,
    false,
  ]);
});

test("a pod belongs to its own namespace, whatever its labels say", () => {
  expect(functionOf(serving())).toEqual({ namespace: "mine", name: "f" });
});

import { expect, test } from "vitest";
import { Annotation } from "../../api/names.ts";
import { stalled } from "../../kube/conditions.ts";
import { LoadTracker } from "./load-tracker.ts";
import type { ResolvedRuntimeFunction } from "./types.ts";

const resolvedWith = (request?: string) =>
  ({
    revision: "r",
    fn: { metadata: { namespace: "ns", name: "f", annotations: { [Annotation.loadRequested]: request } } },
  }) as unknown as ResolvedRuntimeFunction;

test("a load answers a request that came while it ran, and no later one", () => {
  const loads = new LoadTracker({ get: () => resolvedWith("during").fn, onChange: () => () => undefined });
  const failure = stalled("StartTimedOut", "");
  loads.record(resolvedWith(), failure);
  expect(loads.stateOf(resolvedWith("during"))).toMatchObject({ failure, isLoadRequested: false });
  expect(loads.stateOf(resolvedWith("later"))).toMatchObject({ failure, isLoadRequested: true });
});

import { expect, test } from "vitest";
import { Annotation } from "../../api/names.ts";
import { stalled } from "../../kube/conditions.ts";
import { Loads } from "./load-tracker.ts";
import type { Plan } from "./resolve.ts";

const planWith = (request?: string) =>
  ({
    revision: "r",
    fn: { metadata: { namespace: "ns", name: "f", annotations: { [Annotation.loadRequested]: request } } },
  }) as unknown as Plan;

test("a load answers a request that came while it ran, and no later one", () => {
  const loads = new Loads({ get: () => planWith("during").fn, onChange: () => () => undefined });
  const failure = stalled("StartTimedOut", "");
  loads.note(planWith(), failure);
  expect(loads.stateOf(planWith("during"))).toMatchObject({ failure, isToLoad: false });
  expect(loads.stateOf(planWith("later"))).toMatchObject({ failure, isToLoad: true });
});

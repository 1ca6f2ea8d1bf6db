import { expect, test } from "vitest";
import { triggerWith } from "../../test/support/routes.ts";
import { limitsOf } from "../api/defaults.ts";
import type { Fn } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import type { Stored } from "../kube/objects.ts";
import { exposureOf } from "./ingress/desired.ts";
import { functionHeaders } from "./proxy/headers.ts";
import { transformFunction, transformTrigger } from "./transforms.ts";

const large = "x".repeat(250_000);
const padding = { labels: { large }, annotations: { large }, finalizers: [large] };

test.each<Partial<Fn["spec"]>>([
  {},
  { onceOnly: true, functionTimeout: 7, idletimeout: 8, concurrency: 9, retainPods: 10 },
  {
    requestsPerPod: 3,
    streaming: { idleTimeoutSeconds: 4, maxDurationSeconds: 5 },
    InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy", SpecializationTimeout: 600 } },
  },
])("a large Function is kept small, with the same limits and headers: %j", (spec) => {
  const annotations = { large, [Annotation.concurrencyEnforcement]: "strict" };
  const fn: Stored<Fn> = {
    metadata: { namespace: "a", name: "f", uid: "u", resourceVersion: "1", ...padding, annotations },
    spec: { environment: { name: large }, package: {}, podspec: { containers: [{ name: large }] }, ...spec },
  };
  const kept = transformFunction(fn);
  expect(JSON.stringify(kept).length).toBeLessThan(500);
  expect([limitsOf(kept), functionHeaders(kept)]).toEqual([limitsOf(fn), functionHeaders(fn)]);
});

test("a large HTTPTrigger is kept small, unless it asks for that Ingress", () => {
  const padded = (createingress: boolean) => {
    const trigger = triggerWith("a/t", {
      prefix: "/a",
      createingress,
      ingressconfig: { annotations: { large } },
    });
    return { ...trigger, metadata: { ...trigger.metadata, ...padding } };
  };
  expect(JSON.stringify(transformTrigger(padded(false))).length).toBeLessThan(500);
  expect(exposureOf(transformTrigger(padded(true)))).toEqual(exposureOf(padded(true)));
});

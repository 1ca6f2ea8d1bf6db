/** The fields of Functions and HTTPTriggers that the router keeps. A tenant chooses how large the rest is. */
import type { Fn, HttpTrigger } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { bareMetadata } from "../api/transforms.ts";
import type { Stored } from "../kube/objects.ts";

/** What `limitsOf` reads. */
export function transformFunction(fn: Stored<Fn>): Stored<Fn> {
  const { onceOnly, streaming, functionTimeout, idletimeout, concurrency, requestsPerPod, retainPods } =
    fn.spec;
  const { ExecutorType, SpecializationTimeout } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const metadata = bareMetadata(fn);
  if (fn.metadata.annotations?.[Annotation.concurrencyEnforcement] === "strict")
    metadata.annotations = { [Annotation.concurrencyEnforcement]: "strict" };
  return {
    metadata,
    spec: {
      environment: {},
      package: {},
      InvokeStrategy: { ExecutionStrategy: { ExecutorType, SpecializationTimeout } },
      onceOnly,
      streaming,
      functionTimeout,
      idletimeout,
      concurrency,
      requestsPerPod,
      retainPods,
    },
  };
}

/** The conditions stay whole, since a status is written with all of them. */
export function transformTrigger(trigger: Stored<HttpTrigger>): Stored<HttpTrigger> {
  const { spec, status } = trigger;
  const usesIngressConfig = spec.createingress || spec.routeConfig;
  return {
    metadata: bareMetadata(trigger),
    spec: spec.ingressconfig && !usesIngressConfig ? { ...spec, ingressconfig: undefined } : spec,
    status,
  };
}

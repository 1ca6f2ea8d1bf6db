/**
 * Reduces Functions and HTTPTriggers to the fields that the router caches. A tenant can make the rest very
 * large.
 */

import type { Fn, HttpTrigger } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { bareMetadata } from "../api/transforms.ts";
import type { Stored } from "../kube/objects.ts";

/** Keeps the fields that `limitsOf` and `policyOf` read. */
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
      invocation: fn.spec.invocation,
    },
  };
}

/**
 * Drops the metadata and an unused `ingressconfig`. All conditions stay, because a status write replaces the
 * list.
 */
export function transformTrigger(trigger: Stored<HttpTrigger>): Stored<HttpTrigger> {
  const { spec, status } = trigger;
  const usesIngressConfig = spec.createingress || spec.routeConfig;
  return {
    metadata: bareMetadata(trigger),
    spec: spec.ingressconfig && !usesIngressConfig ? { ...spec, ingressconfig: undefined } : spec,
    status,
  };
}

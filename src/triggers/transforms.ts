/** What this component's caches keep of Functions and HTTPTriggers. */
import type { Fn, HttpTrigger } from "../api/kinds.ts";
import { bareMetadata } from "../api/transforms.ts";
import type { Stored } from "../kube/objects.ts";

/** The conditions stay, because a write of one has to repeat the others. */
export function transformFunction(fn: Stored<Fn>): Stored<Fn> {
  return {
    metadata: bareMetadata(fn),
    spec: { environment: {}, package: {}, tool: fn.spec.tool },
    status: fn.status,
  };
}

export function transformRoute(route: Stored<HttpTrigger>): Stored<HttpTrigger> {
  return { metadata: bareMetadata(route), spec: { functionref: route.spec.functionref } };
}

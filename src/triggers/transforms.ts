/** The cache transforms that keep only the fields of Functions and HTTPTriggers that this component reads. */

import type { Fn, HttpTrigger } from "../api/kinds.ts";
import { bareMetadata } from "../api/transforms.ts";
import type { Stored } from "../kube/objects.ts";

/** Keeps `spec.tool` and the status. A write of one condition must include all the others. */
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

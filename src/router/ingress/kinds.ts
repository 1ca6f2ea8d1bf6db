/** Defines the two kinds with which a route is exposed outside the cluster. */

import type { Ingress } from "kubernetes-types/networking/v1.js";
import type { Condition } from "../../kube/conditions.ts";
import { defineKind } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";

/** The fields of the Gateway API's HTTPRoute that the router uses. */
export interface HttpRoute extends KubeObject {
  spec: {
    parentRefs: { name: string; namespace?: string; sectionName?: string; port?: number }[];
    hostnames?: string[];
    rules: {
      matches: { path: { type: "PathPrefix"; value: string } }[];
      backendRefs: { name: string; port: number }[];
    }[];
  };
  status?: { parents?: { parentRef: { name: string }; conditions?: Condition[] }[] };
}

export const Ingresses = defineKind<Ingress>("networking.k8s.io/v1", "Ingress");
export const HttpRoutes = defineKind<HttpRoute>("gateway.networking.k8s.io/v1", "HTTPRoute");

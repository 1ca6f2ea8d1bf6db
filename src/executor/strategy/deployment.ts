/** The strategy of `newdeploy` and `container` functions, each of which has a Deployment of its own. */

import { revisionIn, type FunctionPod } from "../../api/function-pods.ts";
import { namespaceOf, refOf } from "../../kube/objects.ts";
import { deploymentRef } from "../deployment/desired.ts";
import { deploymentCondition } from "../deployment/status.ts";
import { adoptedDeployment } from "../fission/adoption.ts";
import type { ExecutorStrategy } from "./strategy.ts";

export const deploymentStrategy: ExecutorStrategy = {
  limitsRequestsPerPod: false,
  usesTrialPods: false,
  isAutoscaled: true,

  observe(resolved, serving, caches) {
    if (adoptedDeployment(resolved, caches)) return { outdated: [], warm: [] };
    const { fn, revision } = resolved;
    const namespace = caches.workloadNamespaceOf(fn);
    const deployment = caches.deployments.get(deploymentRef(fn, namespace));
    const isInNamespace = (pod: FunctionPod) => namespaceOf(pod) === namespace;
    const pods = caches.podsOfFunction(refOf(fn)).filter(isInNamespace);
    return {
      outdated: serving.filter((pod) => revisionIn(pod, fn) !== revision || !isInNamespace(pod)),
      warm: [],
      blockingCondition: deploymentCondition(resolved, deployment, pods),
    };
  },

  scaleUp: () => 0,
  // These pods are from when the function used a pool. They serve until the Deployment has a pod.
  scaleDown: ({ pods, observe }) => (observe().serving.length > 0 ? pods : []),
  ownDeployment: deploymentRef,
  deploymentsOf: ({ fn }, caches) => caches.deploymentsOf(refOf(fn)),
};

/** The controller that records on each Deployment which versions of its Secrets and ConfigMaps its pods have read. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { fileReferencesOf } from "../../api/function-references.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Controller, watch, watchSync, type ControllerDeps } from "../../kube/controller.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import { workloadOwnerOf, type ExecutorCaches } from "../cache/informers.ts";
import { recordUpdate, referencesIn } from "../pod/changed-references.ts";
import type { KubeletReference } from "../pool/kubelet-references.ts";

export function referenceController(
  deps: ControllerDeps & { caches: ExecutorCaches },
): Controller<Deployment> {
  const { kube, caches } = deps;
  const { deployments, secrets, configMaps } = caches;
  const cacheOf = ({ kind }: KubeletReference) => (kind === "Secret" ? secrets : configMaps);
  const usersOf = ({ kind }: Kind, object: Stored) =>
    deployments
      .inNamespace(namespaceOf(object))
      .filter((user) =>
        referencesIn(user).some((each) => each.kind === kind && each.name === object.metadata.name),
      );

  return new Controller(deps, {
    name: "deployment-references",
    for: deployments,
    watches: [secrets, configMaps].flatMap((cache) => [
      watch<[{ object: Stored }]>(cache, ({ object }) => usersOf(cache.kind, object).map(refOf)),
      watchSync(cache, (namespace) => deployments.inNamespace(namespace).map(refOf)),
    ]),
    async reconcile({ ref, object, signal }) {
      const { namespace } = ref;
      if (!object || isDeleting(object)) return undefined;
      const references = referencesIn(object).filter((each) => !isInRevision(each, object, caches));
      const isKnown = references
        .map(cacheOf)
        .every((cache) => cache.isSynced(namespace) && !cache.errorIn(namespace));
      if (!isKnown) return undefined;

      const observed = references.map((each) => ({
        ...each,
        version: cacheOf(each).get({ namespace, name: each.name })?.metadata.resourceVersion,
      }));
      const annotations = recordUpdate(object, observed, Date.now());
      if (!annotations) return undefined;
      // The patch is conditional, so that one change is never recorded twice. A conflict queues the key again.
      const metadata = { resourceVersion: object.metadata.resourceVersion, annotations };
      const patched = await kube
        .patch(Deployments, ref, { metadata }, { signal })
        .catch(ignoreStatus(404, 409));
      if (patched) deployments.updateFromWrite(patched);
      return undefined;
    },
  });
}

/** Returns whether the object is in the function's `secrets` or `configmaps`, whose changes replace its pods anyway. */
function isInRevision({ kind, name }: KubeletReference, deployment: Stored, caches: ExecutorCaches): boolean {
  const owner = workloadOwnerOf(deployment, "Function");
  const fn = owner && caches.targets.get({ ...owner, namespace: namespaceOf(deployment) });
  return fn !== undefined && fileReferencesOf(fn, kind).some((each) => each.name === name);
}

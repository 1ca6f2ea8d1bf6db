import type { Namespace } from "kubernetes-types/core/v1.js";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { Annotation, Label } from "../api/names.ts";
import type { Cache } from "../kube/cache.ts";
import { Namespaces } from "../kube/kinds.ts";
import { clusterRef, controlledBy, isDeleting, refOf } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context } from "./component.ts";
import { isReservedNamespace } from "./tenant-set.ts";

/** `cluster` mode: every namespace that has not opted out gets a FissionTenant. Gives the work for the leader. */
export function enrolEveryNamespace(
  { kube, log, controlPlane }: Pick<Context, "kube" | "log" | "controlPlane">,
  namespaces: Cache<Namespace>,
  tenants: Cache<FissionTenant>,
): (term: AbortSignal) => void {
  const claiming = tenants.index((tenant) => [tenant.spec.namespace]);

  const reconcile: Reconciler = async ({ name }, signal) => {
    const namespace = namespaces.get(clusterRef(name));
    if (!namespace || isDeleting(namespace) || isReservedNamespace(name, controlPlane)) return undefined;

    if (namespace.metadata.labels?.[Label.enabled] === "false") {
      for (const tenant of claiming(name).filter((each) => !isDeleting(each)))
        await kube.delete(FissionTenants, refOf(tenant), { signal });
    } else if (!claiming.has(name)) {
      const metadata = {
        name,
        annotations: { [Annotation.madeBy]: "label" },
        ownerReferences: controlledBy(Namespaces, namespace),
      };
      await kube.create(FissionTenants, { metadata, spec: { namespace: name } }, { signal });
    }
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  namespaces.onChange(({ object }) => queue.add(refOf(object)));
  tenants.onChange(({ object, deleted }) => deleted && queue.add(clusterRef(object.spec.namespace)));
  return (term) => queue.run(term, namespaces.all().map(refOf));
}

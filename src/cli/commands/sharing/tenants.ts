/** Edits the TenantPropagations with which an administrator accepts a source for tenants. */

import { TenantPropagations, type TenantPropagation } from "../../../api/kinds.ts";
import { hashObject } from "../../../base/data.ts";
import { UserError } from "../../../base/errors.ts";
import { poll, SECOND } from "../../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { currentCondition } from "../../../kube/conditions.ts";
import { RoleBindings } from "../../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../../kube/objects.ts";
import type { SharedKind } from "../../../propagation/shared-kinds.ts";
import { acceptedSourceOf, targetNameOf } from "../../../propagation/tenant-shares.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { retryOnConflict } from "../../resources/crud.ts";
import { describeTenants } from "./common.ts";

/**
 * Returns the propagator's own namespace, or `undefined` if the user cannot tell. That is where its RoleBinding is. Anyone
 * can give a RoleBinding that name, so it counts only if there is no second one.
 */
export async function findPropagatorNamespace(kube: KubeClient): Promise<string | undefined> {
  if (process.env.FISSION_NAMESPACE) return process.env.FISSION_NAMESPACE;
  const fieldSelector = "metadata.name=cladding-propagator";
  const found = await kube.list(RoleBindings, { fieldSelector }).catch(ignoreStatus(403));
  const [namespace, ...others] = found?.items.map(namespaceOf) ?? [];
  return others.length === 0 ? namespace : undefined;
}

/** Returns the TenantPropagations of a kind, or `undefined` if the user may not list them. */
export async function listAcceptances(kube: KubeClient, kind: SharedKind, namespace: string | undefined) {
  const found = namespace
    ? await kube.list(TenantPropagations, { namespace }).catch(ignoreStatus(403, 404))
    : undefined;
  return found?.items.filter(({ spec }) => spec.source.kind === kind.name);
}

/** Creates or replaces the acceptance. Returns `undefined` if the user may not do that. */
export async function acceptForTenants(kube: KubeClient, kind: SharedKind, given: TenantPropagation["spec"]) {
  const [source, name] = [acceptedSourceOf({ spec: given }), targetNameOf({ spec: given })];
  if (kind.isReserved(name))
    throw new UserError(
      `${kind.protectedObjects} are never overwritten. Choose another name for the copies.`,
    );
  const namespace = await findPropagatorNamespace(kube);
  const spec = {
    ...given,
    targetName: name === source.name ? undefined : name,
    acceptedAt: new Date().toISOString(),
  };
  return retryOnConflict(async () => {
    const all = await listAcceptances(kube, kind, namespace);
    if (!all) return undefined;
    const existing = all.find(
      (each) => keyOf(acceptedSourceOf(each)) === keyOf(source) && targetNameOf(each) === name,
    );
    const metadata = {
      namespace,
      name: `${name.slice(0, 40).replace(/\W+$/, "")}-${hashObject([kind.name, source, name]).slice(0, 8)}`,
    };
    return existing
      ? kube.update(TenantPropagations, { ...existing, spec })
      : kube.create(TenantPropagations, { metadata, spec });
  }).catch(ignoreStatus(403));
}

/** Prints what has been accepted and, unless `nowait` is set, how many copies there are. */
export async function reportAcceptance(
  kube: KubeClient,
  accepted: Stored<TenantPropagation>,
  nowait = false,
): Promise<void> {
  const { source, tenants } = accepted.spec;
  print(
    `${source.kind} ${keyOf(source)} is accepted for ${describeTenants(tenants)}, in TenantPropagation ${keyOf(refOf(accepted))}`,
  );
  if (nowait) return;
  const read = async () => {
    const latest = await kube.get(TenantPropagations, refOf(accepted));
    const condition = currentCondition(latest, "Ready");
    return condition && condition.status !== "Unknown" && { ...condition, synced: latest?.status?.synced };
  };
  const result = await poll(read, { timeoutMs: 60 * SECOND, everyMs: 250 });
  if (!result)
    return warnOnce(
      `The propagator has not reported yet. See "kubectl get tenantpropagations -n ${namespaceOf(accepted)}".`,
    );
  print(`${result.synced} namespaces have the data`);
  if (result.status === "False") warnOnce(result.message);
}

/** Deletes the acceptances of a source, as far as the user may, and returns whether there was one. */
export async function removeAcceptances(kube: KubeClient, kind: SharedKind, source: Ref): Promise<boolean> {
  const all = (await listAcceptances(kube, kind, await findPropagatorNamespace(kube))) ?? [];
  const own = all.filter((each) => keyOf(acceptedSourceOf(each)) === keyOf(source));
  const deletions = own.map((each) =>
    kube.delete(TenantPropagations, refOf(each)).then(() => true, ignoreStatus(403)),
  );
  return (await Promise.all(deletions)).some(Boolean);
}

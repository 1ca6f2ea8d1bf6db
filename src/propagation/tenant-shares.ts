/**
 * Decides which tenants get a copy of a source. The source's owner offers it in a propagation resource, an administrator
 * accepts in a TenantPropagation, and a tenant must match the selectors of both. It does no I/O.
 */

import type { LabelSelector } from "kubernetes-types/meta/v1.js";
import type { TenantPropagation } from "../api/kinds.ts";
import { compareText } from "../base/data.ts";
import { keyOf, type Ref, type Stored } from "../kube/objects.ts";
import { requirementsOf, selects, type Labels } from "../kube/selectors.ts";
import type { AnyPropagation } from "./shared-kinds.ts";

/** The FissionTenant that a namespace belongs to. If the propagator is installed alone, it is the Namespace itself. */
export interface Receiver {
  name: string;
  /** They are absent in `static` mode, in which no component may read them. */
  labels?: Labels;
}

export interface TenantShareLookup {
  /** Returns the propagation resources of a source. */
  propagationsOf(source: Ref): Stored<AnyPropagation>[];
  /** Returns the TenantPropagations of a source, in the order of their names. */
  acceptancesOf(source: Ref): Stored<TenantPropagation>[];
  /** Returns `undefined` for a namespace that an administrator cannot accept for. */
  receiverOf(namespace: string): Receiver | undefined;
  receivingNamespaces(): string[];
}

export interface TenantShare {
  source: Ref;
  target: Ref;
  offer: Stored<AnyPropagation>;
  acceptance: Stored<TenantPropagation>;
}

export const byName = (a: Stored, b: Stored) => compareText(a.metadata.name, b.metadata.name);

export function acceptedSourceOf({ spec: { source } }: TenantPropagation): Ref {
  return { namespace: source.namespace, name: source.name };
}

export function targetNameOf({ spec }: TenantPropagation): string {
  return spec.targetName ?? spec.source.name;
}

export function usesLabels(...selectors: (LabelSelector | undefined)[]): boolean {
  return selectors.some((selector) => requirementsOf(selector).length > 0);
}

/** Unknown labels match no requirement, not even that a label is absent. */
export function isSelected(selector: LabelSelector | undefined, labels: Labels | undefined): boolean {
  return selector !== undefined && (labels ? selects(selector, labels) : !usesLabels(selector));
}

export function offersOf(
  source: Ref,
  lookup: Pick<TenantShareLookup, "propagationsOf">,
): Stored<AnyPropagation>[] {
  return lookup.propagationsOf(source).filter(({ spec }) => spec.tenants);
}

/** Returns the one of several resources whose options apply: one that clears, or else the first by name. */
export function leadingResource(resources: Stored<AnyPropagation>[]): Stored<AnyPropagation> | undefined {
  const sorted = resources.toSorted(byName);
  return sorted.find(({ spec }) => spec.onRevoke === "Clear") ?? sorted[0];
}

/** Returns the offer and the acceptance that both cover the target, if there are such. */
export function tenantShareFor(source: Ref, target: Ref, lookup: TenantShareLookup): TenantShare | undefined {
  const receiver = keyOf(source) === keyOf(target) ? undefined : lookup.receiverOf(target.namespace);
  if (!receiver) return undefined;
  const acceptance = lookup
    .acceptancesOf(source)
    .find((each) => targetNameOf(each) === target.name && isSelected(each.spec.tenants, receiver.labels));
  const offer =
    acceptance &&
    leadingResource(offersOf(source, lookup).filter(({ spec }) => isSelected(spec.tenants, receiver.labels)));
  return offer && { source, target, offer, acceptance };
}

/** Returns the shares of a source in these namespaces. Default: in all. */
export function tenantSharesOf(source: Ref, lookup: TenantShareLookup, namespaces?: string[]): TenantShare[] {
  return [...new Set(lookup.acceptancesOf(source).map(targetNameOf))].flatMap((name) =>
    (namespaces ?? lookup.receivingNamespaces()).flatMap(
      (namespace) => tenantShareFor(source, { namespace, name }, lookup) ?? [],
    ),
  );
}

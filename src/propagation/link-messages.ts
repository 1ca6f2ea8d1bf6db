/** The states of a link that several parts report, and the commands that their messages name. */

import type { TenantPropagation } from "../api/kinds.ts";
import { shellQuote } from "../base/shell.ts";
import { keyOf, type Ref } from "../kube/objects.ts";
import { formatSelector } from "../kube/selectors.ts";
import type { SharedKind } from "./shared-kinds.ts";
import { acceptedSourceOf, targetNameOf } from "./tenant-shares.ts";

/** The state of a link, as the reason and message of an Event. */
export interface LinkStatus {
  reason: string;
  message: string;
}

export type BlockedLink = { outcome: "blocked" } & LinkStatus;

export const SYNCED = "Synced";
export const TYPE_MISMATCH = "TypeMismatch";
export const CLASH = "Clash";

/** Returns whether a target in this state has its source's data and receives later changes. */
export function isReceiving(state: string): boolean {
  return state === SYNCED || state === TYPE_MISMATCH;
}

export function blocked(reason: string, message: string): BlockedLink {
  return { outcome: "blocked", reason, message };
}

export function shareCommand({ command }: SharedKind, source: Ref, target: Ref): string {
  return `clad ${command} share -n ${source.namespace} --name ${source.name} --to ${keyOf(target)}`;
}

export function acceptCommand({ command }: SharedKind, source: Ref, target: Ref, type?: string): string {
  const line = `clad ${command} accept -n ${target.namespace} --name ${target.name} --from ${keyOf(source)}`;
  return type ? `${line} --type ${type}` : line;
}

export function explainCommand({ command }: SharedKind, { namespace, name }: Ref): string {
  return `clad ${command} explain -n ${namespace} --name ${name}`;
}

type Acceptance = Pick<TenantPropagation, "spec">;

function selectorArgument({ spec }: Acceptance): string {
  const text = formatSelector(spec.tenants);
  return text && ` ${shellQuote(text)}`;
}

export function offerCommand({ command }: SharedKind, acceptance: Acceptance): string {
  const { namespace, name } = acceptance.spec.source;
  return `clad ${command} share -n ${namespace} --name ${name} --to-tenants${selectorArgument(acceptance)}`;
}

export function acceptForTenantsCommand({ command }: SharedKind, acceptance: Acceptance): string {
  const [name, source] = [targetNameOf(acceptance), keyOf(acceptedSourceOf(acceptance))];
  return `clad ${command} accept --name ${name} --from ${source} --for-tenants${selectorArgument(acceptance)}`;
}

/** `wasAccepted` means that an administrator had accepted the source for the target's tenant. */
function howToRenew(kind: SharedKind, source: Ref, target: Ref, wasAccepted: boolean): string {
  return wasAccepted
    ? `The share with tenants has ended, or no longer selects this one. An administrator sees it with: ${explainCommand(kind, source)}`
    : `The source's owner can run: ${shareCommand(kind, source, target)}`;
}

export function revokedStatus(kind: SharedKind, source: Ref, target: Ref, wasAccepted: boolean): BlockedLink {
  const cause = `${kind.name} ${keyOf(source)} no longer allows this ${kind.name}.`;
  return blocked("Revoked", `${cause} ${howToRenew(kind, source, target, wasAccepted)}`);
}

export function clearedStatus(kind: SharedKind, source: Ref, target: Ref, wasAccepted: boolean): BlockedLink {
  const cause = `${kind.name} ${keyOf(source)} no longer allows this ${kind.name}, whose data has been removed.`;
  return blocked("Cleared", `${cause} ${howToRenew(kind, source, target, wasAccepted)}`);
}

export function forbiddenStatus(namespace: string): BlockedLink {
  const fix = "An administrator can make it a tenant, or add it to the chart's propagation.namespaces.";
  return blocked("Forbidden", `The propagator has no rights in namespace ${namespace}. ${fix}`);
}

export function ambiguousStatus(kind: SharedKind, source: Ref, target: Ref): BlockedLink {
  const cause = `The annotation of ${keyOf(source)} could mean this ${kind.name}, but could also mean another ${kind.name}.`;
  return blocked("Ambiguous", `${cause} Its owner can run: ${shareCommand(kind, source, target)}`);
}

export function clashStatus(kind: SharedKind, source: Ref, target: Ref): BlockedLink {
  const cause = `${kind.name} ${keyOf(source)} is shared with this tenant, but ${keyOf(target)} exists already, and is left as it is.`;
  return blocked(
    CLASH,
    `${cause} To replace its data, its owner can run: ${acceptCommand(kind, source, target)} --force`,
  );
}

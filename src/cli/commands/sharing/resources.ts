/** Edits the propagation resources with which a source consents. */

import { isDeepStrictEqual } from "node:util";
import type { LabelSelector } from "kubernetes-types/meta/v1.js";
import { UserError } from "../../../base/errors.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../../kube/objects.ts";
import {
  namedTargetsOf,
  type AnyPropagation,
  type NamedTarget,
  type SharedKind,
} from "../../../propagation/shared-kinds.ts";
import type { Connection } from "../../framework/context.ts";
import { retryOnConflict } from "../../resources/crud.ts";
import { propagationsOf } from "./common.ts";

/** Whom a command shares with, or stops sharing with. */
export interface Recipients {
  targets: Ref[];
  tenants?: LabelSelector;
}

export interface ShareOptions {
  onRevoke?: "Retain" | "Clear";
  keys?: string[];
}

function listed({ field }: SharedKind, targets: NamedTarget[]) {
  const distinct = new Map(targets.map((each) => [keyOf(each.target), each]));
  return [...distinct.values()].map(({ target, sharedAt }) => ({ [field]: target, sharedAt }));
}

function has(resource: AnyPropagation, { targets, tenants }: Recipients): boolean {
  const keys = targets.map(keyOf);
  return (
    Boolean(tenants && resource.spec.tenants) ||
    namedTargetsOf(resource).some(({ target }) => keys.includes(keyOf(target)))
  );
}

/** Removes the recipients from these resources, and returns whether any had one. */
export async function removeRecipients(
  { kube }: Connection,
  kind: SharedKind,
  resources: Stored<AnyPropagation>[],
  recipients: Recipients,
): Promise<boolean> {
  const [having, removed] = [
    resources.filter((each) => has(each, recipients)),
    recipients.targets.map(keyOf),
  ];
  for (const each of having) {
    const propagateTo = listed(
      kind,
      namedTargetsOf(each).filter(({ target }) => !removed.includes(keyOf(target))),
    );
    const spec = { propagateTo, ...(recipients.tenants && { tenants: null }) };
    await kube.patch(kind.propagations, refOf(each), {
      metadata: { resourceVersion: each.metadata.resourceVersion },
      spec,
    });
  }
  return having.length > 0;
}

/** Returns the options with which these recipients already have the source, if a resource lists one of them. */
export async function presentOptions(
  connection: Connection,
  kind: SharedKind,
  name: string,
  recipients: Recipients,
): Promise<ShareOptions> {
  const { onRevoke, keys } =
    (await propagationsOf(connection, kind, name)).find((each) => has(each, recipients))?.spec ?? {};
  return { onRevoke, keys };
}

/** There is one resource for each set of options, so that the choice for one target does not affect the others. */
export function shareByResource(
  connection: Connection,
  kind: SharedKind,
  name: string,
  { onRevoke = "Retain", keys, ...recipients }: Recipients & ShareOptions,
): Promise<void> {
  const { kube, namespace } = connection;
  return retryOnConflict(async () => {
    const all = await propagationsOf(connection, kind, name);
    const existing = all.find(
      ({ spec }) => spec.onRevoke === onRevoke && isDeepStrictEqual(spec.keys?.toSorted(), keys?.toSorted()),
    );
    const sharedAt = new Date().toISOString();
    const targets = [
      ...(existing ? namedTargetsOf(existing) : []),
      ...recipients.targets.map((target) => ({ target, sharedAt })),
    ];
    const tenants = recipients.tenants ?? existing?.spec.tenants;
    const spec = {
      [kind.field]: { name },
      onRevoke,
      keys,
      tenants,
      propagateTo: listed(kind, targets),
    } as AnyPropagation["spec"];
    const isFree = !(await kube.get(kind.propagations, { namespace, name }));
    const metadata = {
      namespace,
      ...(isFree ? { name } : { generateName: `${name.slice(0, 40).replace(/\W+$/, "")}-` }),
    };
    const write = (options?: { dryRun: "All" }) =>
      existing
        ? kube.update(kind.propagations, { ...existing, spec } as typeof existing, options)
        : kube.create(kind.propagations, { metadata, spec } as AnyPropagation, options);
    // An older CRD drops these fields, and all keys would then be shared.
    const stored = keys || tenants ? (await write({ dryRun: "All" })).spec : spec;
    if ((keys && !stored.keys) || (tenants && !stored.tenants))
      throw new UserError(
        "This cluster's CRDs are too old for --keys and --to-tenants. Upgrade Cladding first.",
      );
    await write();
    await removeRecipients(
      connection,
      kind,
      all.filter((each) => each !== existing),
      recipients,
    );
  });
}

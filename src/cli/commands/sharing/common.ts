/** What the commands that give and withdraw consent have in common: their flags, and the edits of annotations and resources. */

import { InvalidArgumentError } from "commander";
import type { LabelSelector } from "kubernetes-types/meta/v1.js";
import { UserError } from "../../../base/errors.ts";
import { hasStatus, ignoreStatus } from "../../../kube/client.ts";
import { refOf, type Ref, type Stored } from "../../../kube/objects.ts";
import { formatSelector, parseSelector } from "../../../kube/selectors.ts";
import {
  parseRef,
  withoutGrant,
  withShareDates,
  type AnnotationChanges,
  type Annotations,
} from "../../../propagation/consent-annotations.ts";
import {
  propagationSourceOf,
  type AnyPropagation,
  type SharedKind,
  type SharedObject,
} from "../../../propagation/shared-kinds.ts";
import type { Connection } from "../../framework/context.ts";
import type { Flag } from "../../framework/flags.ts";
import { mustGet, retryOnConflict } from "../../resources/crud.ts";

export const REF_FORMAT = "NAMESPACE/NAME, or as NAMESPACE if it has the same name";

/** Parses the value of `--to` or `--from`. `name` is the default for the object's name. */
export function parseGivenRef(kind: SharedKind, given: string, name: string): Ref {
  const ref = parseRef(given.includes("/") ? given : `${given}/${name}`);
  if (!ref) throw new UserError(`${JSON.stringify(given)} names no ${kind.name}. Write it as ${REF_FORMAT}.`);
  return ref;
}

/** A flag that selects all tenants without a value. */
export function tenantSelector(help: string): Flag<LabelSelector> {
  return {
    help,
    placeholder: "[selector]",
    aliases: [],
    parse(text) {
      const selector = parseSelector(text);
      if (!selector)
        throw new InvalidArgumentError(
          "Give a label selector such as tier=gold or tier!=free, or no value for all tenants.",
        );
      return selector;
    },
  };
}

export function describeTenants(selector: LabelSelector): string {
  return formatSelector(selector) ? `the tenants with ${formatSelector(selector)}` : "all tenants";
}

/** Edits an object's annotations, and returns whether anything changed. */
export function annotate(
  connection: Connection,
  kind: SharedKind,
  name: string,
  edit: (annotations: Annotations, object: Stored<SharedObject>) => AnnotationChanges,
) {
  return retryOnConflict(async () => {
    const object = await mustGet(connection, kind.objects, name);
    const { resourceVersion, annotations: before = {} } = object.metadata;
    const annotations = edit(before, object);
    if (Object.entries(annotations).every(([key, value]) => before[key] === (value ?? undefined)))
      return false;
    await connection.kube
      .patch(kind.objects, refOf(object), { metadata: { resourceVersion, annotations } })
      .catch((error: unknown) => {
        if (!hasStatus(error, 422) || !/too long/i.test(error.message)) throw error;
        throw new UserError(
          `${kind.name} "${name}" has no room for more annotations, and is unchanged. Pass --on-revoke Retain to use a ${kind.propagations.kind}.`,
        );
      });
    return true;
  });
}

/** Removes a target from the source's annotations, and returns whether it was there. */
export function removeGrant(
  connection: Connection,
  kind: SharedKind,
  name: string,
  target: Ref,
): Promise<boolean> {
  return annotate(connection, kind, name, (annotations) => ({
    ...withoutGrant(annotations, target),
    ...withShareDates(annotations, [target]),
  }));
}

export async function propagationsOf(
  { kube, namespace }: Connection,
  kind: SharedKind,
  name: string,
): Promise<Stored<AnyPropagation>[]> {
  const found = await kube.list(kind.propagations, { namespace }).catch(ignoreStatus(404));
  return found?.items.filter((each) => propagationSourceOf(each).name === name) ?? [];
}

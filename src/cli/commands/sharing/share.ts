/** `clad secret share` and `clad configmap share`, with which the owner of a source consents. */

import { UserError } from "../../../base/errors.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../../kube/objects.ts";
import {
  grantKey,
  grantsOf,
  withShareDates,
  type Annotations,
} from "../../../propagation/consent-annotations.ts";
import { acceptCommand, acceptForTenantsCommand } from "../../../propagation/link-messages.ts";
import type { SharedKind, SharedObject } from "../../../propagation/shared-kinds.ts";
import { limitedTo, neededType, summarize } from "../../../propagation/summary.ts";
import type { Connection } from "../../framework/context.ts";
import { action, list, oneOf, text, toggle } from "../../framework/flags.ts";
import { print } from "../../output/terminal.ts";
import { NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { mustGet } from "../../resources/crud.ts";
import {
  annotate,
  describeTenants,
  parseGivenRef,
  REF_FORMAT,
  removeGrant,
  tenantSelector,
} from "./common.ts";
import { presentOptions, shareByResource } from "./resources.ts";
import { acceptForTenants, reportAcceptance } from "./tenants.ts";

export const share = (kind: SharedKind) =>
  action({
    names: ["share"],
    summary: `offer a ${kind.name}'s data to other ${kind.name}s or to tenants; it is copied once the other side accepts it`,
    arguments: ["name"],
    flags: {
      ...NAME,
      to: list(text(`the target ${kind.name}, as ${REF_FORMAT}`)),
      "to-tenants": tenantSelector(
        "offer it to all present and future tenants, or to those whose FissionTenant has these labels; an administrator also accepts for them",
      ),
      keys: list(text("share only this key (default: as before, or else all)")),
      "all-keys": toggle("share all keys again, after --keys"),
      "on-revoke": oneOf(
        ["Retain", "Clear"],
        `share through a ${kind.propagations.kind} instead of an annotation, and choose whether a target keeps its data after a revoke`,
      ),
      ...NO_WAIT,
    },
    async run({ name, to = [], "to-tenants": tenants, ...flags }, session) {
      if (to.length === 0 && !tenants) throw new UserError("Give --to or --to-tenants. See --help.");
      if (flags.keys && flags["all-keys"]) throw new UserError("Give --keys or --all-keys, and not both.");
      const connection = await session.connect();
      const targets = to.map((each) => parseGivenRef(kind, each, name));
      const object = await mustGet(connection, kind.objects, name);
      const source = refOf(object);
      const summary = checkedSummary(kind, object, targets, flags.keys);

      // Each recipient keeps its options, so that a repeated command never shares more keys than before.
      const each = [
        ...targets.map((target) => ({ targets: [target] })),
        ...(tenants ? [{ targets: [], tenants }] : []),
      ];
      const byAnnotation: Ref[] = [];
      const commands: string[] = [];
      for (const recipients of each) {
        const present = await presentOptions(connection, kind, name, recipients);
        const options = {
          onRevoke: flags["on-revoke"] ?? present.onRevoke,
          keys: flags["all-keys"] ? undefined : (flags.keys ?? present.keys),
        };
        if (options.onRevoke || options.keys || "tenants" in recipients)
          await shareByResource(connection, kind, name, { ...recipients, ...options });
        else byAnnotation.push(...recipients.targets);
        for (const target of recipients.targets) {
          // An annotation would allow all keys whenever the resource is absent, as during a restore.
          if (options.keys) await removeGrant(connection, kind, name, target);
          commands.push(
            acceptCommand(kind, source, target, neededType(limitedTo(summary, options.keys).type)),
          );
        }
      }
      if (byAnnotation.length > 0) await shareByAnnotation(connection, kind, name, byAnnotation);
      if (targets.length > 0)
        print(
          [`${kind.name} "${name}" is shared. The receiving side consents with:`, ...commands].join("\n  "),
        );
      if (!tenants) return;

      print(`${kind.name} "${name}" is offered to ${describeTenants(tenants)}`);
      const spec = { source: { kind: kind.name, ...source }, tenants };
      const accepted = await acceptForTenants(connection.kube, kind, spec);
      if (accepted) await reportAcceptance(connection.kube, accepted, flags.nowait);
      else
        print(`A cluster administrator accepts for them with:\n  ${acceptForTenantsCommand(kind, { spec })}`);
    },
  });

function checkedSummary(
  kind: SharedKind,
  object: Stored<SharedObject>,
  targets: Ref[],
  keys: string[] | undefined,
) {
  if (targets.some((target) => keyOf(target) === keyOf(refOf(object))))
    throw new UserError(`A ${kind.name} cannot be its own target. Name another with --to.`);
  const summary = summarize(kind, object);
  if (summary.isProtected) throw new UserError(`${kind.protectedObjects} are never propagated.`);
  const unknown = keys?.length === 0 ? "" : keys?.find((key) => !summary.values.has(key));
  if (unknown !== undefined)
    throw new UserError(
      `${kind.name} "${object.metadata.name}" has no key ${JSON.stringify(unknown)}. Its keys are: ${[...summary.values.keys()].join(", ")}.`,
    );
  return summary;
}

async function shareByAnnotation(
  connection: Connection,
  kind: SharedKind,
  name: string,
  targets: Ref[],
): Promise<void> {
  await annotate(connection, kind, name, (annotations, object) => {
    const added: Annotations = {};
    for (const target of targets.filter((each) => !grantsOf(object).named.has(keyOf(each))))
      added[grantKey(target, { ...annotations, ...added })] = keyOf(target);
    return { ...added, ...withShareDates(annotations, targets, new Date().toISOString()) };
  });
}

/** `clad secret revoke` and `clad configmap revoke`, with which either side withdraws its consent. */

import { UserError } from "../../../base/errors.ts";
import { keyOf } from "../../../kube/objects.ts";
import { ConsentTimeAnnotation, withSource } from "../../../propagation/consent-annotations.ts";
import type { SharedKind } from "../../../propagation/shared-kinds.ts";
import type { Connection } from "../../framework/context.ts";
import { action, list, text, toggle } from "../../framework/flags.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { NAME } from "../../resources/common-flags.ts";
import { retryOnConflict } from "../../resources/crud.ts";
import { annotate, parseGivenRef, propagationsOf, REF_FORMAT, removeGrant } from "./common.ts";
import { removeRecipients, type Recipients } from "./resources.ts";
import { removeAcceptances } from "./tenants.ts";

export const revoke = (kind: SharedKind) =>
  action({
    names: ["revoke"],
    summary: `stop sharing a ${kind.name} with the targets in --to, or with tenants; without either, stop receiving from its source`,
    arguments: ["name"],
    flags: {
      ...NAME,
      to: list(text(`the target ${kind.name}, as ${REF_FORMAT}`)),
      "to-tenants": toggle("withdraw the offer to tenants; an administrator also withdraws its acceptance"),
    },
    async run({ name, to, "to-tenants": toTenants }, session) {
      const connection = await session.connect();
      if (!to && !toTenants) return stopReceiving(connection, kind, name);
      const { kube, namespace } = connection;
      const remove = (recipients: Recipients) =>
        retryOnConflict(async () =>
          removeRecipients(connection, kind, await propagationsOf(connection, kind, name), recipients),
        );
      const report = (wasShared: boolean, recipient: string) => {
        if (!wasShared)
          throw new UserError(
            `${kind.name} "${name}" is not shared with ${recipient}. See "clad ${kind.command} list -n ${namespace}".`,
          );
        print(`${kind.name} "${name}" is no longer shared with ${recipient}`);
      };
      if (toTenants) {
        const wasOffered = await remove({ targets: [], tenants: {} });
        report((await removeAcceptances(kube, kind, { namespace, name })) || wasOffered, "tenants");
      }
      for (const target of (to ?? []).map((each) => parseGivenRef(kind, each, name))) {
        const wasListed = await remove({ targets: [target] });
        const exists = await kube.get(kind.objects, { namespace, name });
        const wasAnnotated = exists && (await removeGrant(connection, kind, name, target));
        if (!toTenants && (await propagationsOf(connection, kind, name)).some(({ spec }) => spec.tenants))
          warnOnce(
            `${kind.name} "${name}" is also offered to tenants. To leave one out, run "clad ${kind.command} share --to-tenants" with a selector.`,
          );
        report(wasListed || Boolean(wasAnnotated), keyOf(target));
      }
      warnOnce(
        `The target's owner may have kept a copy of the data. If that matters, change the ${kind.name}'s values.`,
      );
    },
  });

async function stopReceiving(connection: Connection, kind: SharedKind, name: string): Promise<void> {
  const changed = await annotate(connection, kind, name, (annotations) => ({
    ...withSource(annotations, undefined),
    [ConsentTimeAnnotation.acceptance]: null,
  }));
  if (!changed)
    throw new UserError(
      `${kind.name} "${name}" follows no source. To stop sharing it, name the target with --to, or pass --to-tenants.`,
    );
  print(`${kind.name} "${name}" follows no source now, and keeps its data`);
}

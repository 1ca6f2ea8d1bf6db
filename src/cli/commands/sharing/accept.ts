/** `clad secret accept` and `clad configmap accept`, with which the receiving side consents. */

import { UserError } from "../../../base/errors.ts";
import { poll, SECOND } from "../../../base/time.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import {
  ConsentTimeAnnotation,
  sourceOf,
  withSource,
  type Annotations,
} from "../../../propagation/consent-annotations.ts";
import { isReceiving, SYNCED, TYPE_MISMATCH } from "../../../propagation/link-messages.ts";
import { SECRETS, type SharedKind } from "../../../propagation/shared-kinds.ts";
import { limitedTo, placeholdersFor, summarize, typeForKeys } from "../../../propagation/summary.ts";
import { leadingResource } from "../../../propagation/tenant-shares.ts";
import type { Connection } from "../../framework/context.ts";
import { action, required, text, toggle, unlisted } from "../../framework/flags.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { mustGet } from "../../resources/crud.ts";
import { annotate, parseGivenRef, REF_FORMAT, tenantSelector } from "./common.ts";
import { LinkInspector } from "./link-inspector.ts";
import { acceptForTenants, reportAcceptance } from "./tenants.ts";
import { replaceWithType } from "./type.ts";

const TYPE = text(
  "the type of the receiving Secret (default for a new Secret: the source's type if it can be determined, or else Opaque)",
);

interface Link {
  source: Ref;
  target: Ref;
}

export const accept = (kind: SharedKind) =>
  action({
    names: ["accept"],
    summary: `receive a shared ${kind.name}'s data into this ${kind.name}, which is created if needed`,
    arguments: ["name"],
    flags: {
      ...NAME,
      from: required(text(`the source ${kind.name}, as ${REF_FORMAT}`)),
      "for-tenants": tenantSelector(
        "as a cluster administrator, accept for all present and future tenants, or for those whose FissionTenant has these labels",
      ),
      type: kind === SECRETS ? TYPE : unlisted(TYPE),
      force: toggle(
        `overwrite the ${kind.name}'s own data${kind === SECRETS ? ", and recreate the Secret if --type differs from its type" : ""}`,
        "f",
      ),
      ...NO_WAIT,
    },
    async run({ "for-tenants": tenants, ...flags }, session) {
      if (flags.type && kind !== SECRETS)
        throw new UserError(`A ${kind.name} has no type. Leave out --type.`);
      if (tenants && (flags.type || flags.force))
        throw new UserError(
          "A tenant's copy has the source's type, and never replaces an object. Leave out --type and --force.",
        );
      const connection = await session.connect();
      const { kube, namespace } = connection;
      const [target, source] = [
        parseGivenRef(kind, namespace, flags.name),
        parseGivenRef(kind, flags.from, flags.name),
      ];
      if (tenants) {
        const accepted = await acceptForTenants(kube, kind, {
          source: { kind: kind.name, ...source },
          targetName: target.name,
          tenants,
        });
        if (accepted) return reportAcceptance(kube, accepted, flags.nowait);
        throw new UserError(
          "Only someone who may write TenantPropagations in Cladding's namespace can accept for tenants. If you may, name that namespace in FISSION_NAMESPACE.",
        );
      }
      if (keyOf(source) === keyOf(target))
        throw new UserError(`A ${kind.name} cannot be its own source. Name another with --from.`);

      const isNew = !(await kube.get(kind.objects, target));
      await (isNew ? createTarget : changeTarget)(connection, kind, { source, target }, flags);
      print(`${kind.name} "${target.name}" accepts ${keyOf(source)}`);
      if (!flags.nowait) await awaitData(connection, kind, { source, target }, isNew && !flags.type);
    },
  });

const dated = () => ({ [ConsentTimeAnnotation.acceptance]: new Date().toISOString() });

async function createTarget(
  { kube }: Connection,
  kind: SharedKind,
  { source, target }: Link,
  flags: { type?: string },
): Promise<void> {
  const typeOfSource = async () => {
    const object = await kube.get(kind.objects, source).catch(ignoreStatus(403));
    const resources =
      object && (await LinkInspector.of(kube, kind, source.namespace))?.propagationsFor(source, target);
    return object
      ? limitedTo(summarize(kind, object), leadingResource(resources ?? [])?.spec.keys).type
      : "Opaque";
  };
  const type = kind === SECRETS ? (flags.type ?? (await typeOfSource())) : undefined;
  await kube.create(kind.objects, {
    metadata: { ...target, annotations: { ...(withSource({}, source) as Annotations), ...dated() } },
    ...(type && { type, data: placeholdersFor(type) }),
  });
}

async function changeTarget(
  connection: Connection,
  kind: SharedKind,
  { source, target }: Link,
  { type, force }: { type?: string; force?: boolean },
): Promise<void> {
  const existing = await mustGet(connection, kind.objects, target.name);
  if (type && type !== existing.type) {
    if (!force)
      throw new UserError(
        `Secret "${target.name}" has the type ${existing.type}, and a type cannot change. Pass --force to replace it.`,
      );
    await replaceWithType(connection.kube, existing, type);
  }
  await annotate(connection, kind, target.name, (annotations, object) => {
    if (!force && !sourceOf(object) && Object.values({ ...object.data, ...object.binaryData }).some(Boolean))
      throw new UserError(
        `${kind.name} "${target.name}" has data, which the source's data would replace. Choose another name, or pass --force.`,
      );
    return { ...withSource(annotations, source), ...dated() };
  });
}

/** With `mayChangeType`, the target was created as Opaque only because the source's type was unknown. */
async function awaitData(
  connection: Connection,
  kind: SharedKind,
  pair: Link,
  mayChangeType: boolean,
): Promise<void> {
  const { kube, namespace } = connection;
  const readLink = async () => (await LinkInspector.of(kube, kind, namespace))?.report(pair);
  const isDecided = async () => !["Behind", "Unknown"].includes((await readLink())?.state ?? "");
  await poll(isDecided, { timeoutMs: 10 * SECOND, everyMs: 250 });
  const link = await readLink();
  if (link?.state === TYPE_MISMATCH && mayChangeType) {
    const filled = await mustGet(connection, kind.objects, pair.target.name);
    const type = typeForKeys(Object.keys(filled.data ?? {}));
    if (type) return replaceWithType(kube, filled, type);
  }
  // This is not a failure, because `accept` may run before `share`.
  if (link && link.state !== SYNCED)
    warnOnce(
      isReceiving(link.state)
        ? link.message
        : `The ${kind.name} has not received any data yet. ${link.message}`,
    );
}

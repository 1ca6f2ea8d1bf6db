/** The `clad secret` group, and its commands that give and withdraw consent to copy a Secret. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { Propagations, type Propagation } from "../../../api/kinds.ts";
import { UserError } from "../../../base/errors.ts";
import { poll, SECOND } from "../../../base/time.ts";
import { hasStatus, ignoreStatus } from "../../../kube/client.ts";
import { Secrets } from "../../../kube/kinds.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../../kube/objects.ts";
import {
  ConsentTimeAnnotation,
  grantKey,
  grantsOf,
  parseRef,
  sourceOf,
  withoutGrant,
  withShareDates,
  withSource,
  type AnnotationChanges,
  type Annotations,
} from "../../../propagation/consent-annotations.ts";
import {
  summarizeSecret,
  neededType,
  placeholdersFor,
  TYPE_MISMATCH,
  typeForKeys,
} from "../../../propagation/secret-digest.ts";
import { acceptCommand, propagationTargetsOf } from "../../../propagation/link-policy.ts";
import { isReceiving, SYNCED } from "../../../propagation/link-controller.ts";
import { action, list, oneOf, required, text, toggle, type Group } from "../../framework/flags.ts";
import { NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { mustGet, retryOnConflict } from "../../resources/crud.ts";
import type { Connection } from "../../framework/context.ts";
import { LinkInspector } from "./link-inspector.ts";
import { warnOnce, print } from "../../output/terminal.ts";
import { audit, explain, listLinks } from "./inspect.ts";
import { replaceWithType } from "./type.ts";

const SECRET_REF_FORMAT = "NAMESPACE/NAME, or as NAMESPACE if it has the same name";

/** Parses the value of `--to` or `--from`. `name` is the default for the Secret's name. */
function parseSecretRef(given: string, name: string): Ref {
  const ref = parseRef(given.includes("/") ? given : `${given}/${name}`);
  if (!ref)
    throw new UserError(`${JSON.stringify(given)} names no Secret. Write it as ${SECRET_REF_FORMAT}.`);
  return ref;
}

/** Edits a Secret's annotations, and returns whether anything changed. */
function annotate(
  connection: Connection,
  name: string,
  edit: (annotations: Annotations, secret: Stored<Secret>) => AnnotationChanges,
) {
  return retryOnConflict(async () => {
    const secret = await mustGet(connection, Secrets, name);
    const { resourceVersion, annotations: before = {} } = secret.metadata;
    const annotations = edit(before, secret);
    if (Object.entries(annotations).every(([key, value]) => before[key] === (value ?? undefined)))
      return false;
    await connection.kube
      .patch(Secrets, refOf(secret), { metadata: { resourceVersion, annotations } })
      .catch((error: unknown) => {
        if (!hasStatus(error, 422) || !/too long/i.test(error.message)) throw error;
        throw new UserError(
          `Secret "${name}" has no room for more annotations, and is unchanged. Pass --on-revoke Retain to use a ConnectionSecretPropagation.`,
        );
      });
    return true;
  });
}

async function propagationsOf({ kube, namespace }: Connection, name: string): Promise<Stored<Propagation>[]> {
  const found = await kube.list(Propagations, { namespace }).catch(ignoreStatus(404));
  return found?.items.filter(({ spec }) => spec.secretRef.name === name) ?? [];
}

/** Removes targets from ConnectionSecretPropagations, and returns whether any of them was listed. */
async function removeTargets(
  { kube }: Connection,
  resources: Stored<Propagation>[],
  targets: Ref[],
): Promise<boolean> {
  const isOther = (listed: Ref) => !targets.some((target) => keyOf(target) === keyOf(listed));
  const listing = resources.filter((each) => !propagationTargetsOf(each).every(isOther));
  for (const each of listing)
    await kube.update(Propagations, {
      ...each,
      spec: {
        ...each.spec,
        propagateTo: each.spec.propagateTo?.filter(({ secretRef }) => isOther(secretRef)),
      },
    });
  return listing.length > 0;
}

/**
 * Shares a Secret through a ConnectionSecretPropagation. There is one resource for each `onRevoke` value, so
 * that the choice for one target does not affect the others.
 */
async function shareByResource(
  connection: Connection,
  name: string,
  targets: Ref[],
  onRevoke: "Retain" | "Clear",
) {
  const { kube, namespace } = connection;
  const all = await propagationsOf(connection, name);
  const existing = all.find(({ spec }) => spec.onRevoke === onRevoke);
  const sharedAt = new Date().toISOString();
  const listed = [
    ...(existing?.spec.propagateTo ?? []),
    ...targets.map((secretRef) => ({ secretRef, sharedAt })),
  ];
  const spec = {
    secretRef: { name },
    onRevoke,
    propagateTo: [...new Map(listed.map((item) => [keyOf(item.secretRef), item])).values()],
  };
  const isFree = !(await kube.get(Propagations, { namespace, name }));
  const metadata = {
    namespace,
    ...(isFree ? { name } : { generateName: `${name.slice(0, 40).replace(/\W+$/, "")}-` }),
  };
  await (existing
    ? kube.update(Propagations, { ...existing, spec })
    : kube.create(Propagations, { metadata, spec }));
  const others = all.filter((each) => each !== existing);
  await removeTargets(connection, others, targets);
}

const share = action({
  names: ["share"],
  summary: "offer a Secret's data to other Secrets; it is copied once their owners accept it",
  arguments: ["name"],
  flags: {
    ...NAME,
    to: required(list(text(`the target Secret, as ${SECRET_REF_FORMAT}`))),
    "on-revoke": oneOf(
      ["Retain", "Clear"],
      "share through a ConnectionSecretPropagation instead of an annotation, and choose whether a target keeps its data after a revoke",
    ),
  },
  async run({ name, to, "on-revoke": onRevoke }, session) {
    const connection = await session.connect();
    const { namespace } = connection;
    const targets = to.map((each) => parseSecretRef(each, name));
    if (targets.some((target) => keyOf(target) === keyOf({ namespace, name })))
      throw new UserError("A Secret cannot be its own target. Name another with --to.");
    const { isProtected, type } = summarizeSecret(await mustGet(connection, Secrets, name));
    if (isProtected)
      throw new UserError("Service account tokens, Helm releases and Cladding's keys are never propagated.");

    if (onRevoke) {
      await retryOnConflict(() => shareByResource(connection, name, targets, onRevoke));
    } else {
      await annotate(connection, name, (annotations, secret) => {
        const added: Annotations = {};
        for (const target of targets.filter((each) => !grantsOf(secret).named.has(keyOf(each))))
          added[grantKey(target, { ...annotations, ...added })] = keyOf(target);
        return { ...added, ...withShareDates(annotations, targets, new Date().toISOString()) };
      });
    }
    print(`Secret "${name}" is shared. The receiving side consents with:`);
    for (const target of targets) print(`  ${acceptCommand({ namespace, name }, target, neededType(type))}`);
  },
});

const accept = action({
  names: ["accept"],
  summary: "receive a shared Secret's data into this Secret, which is created if needed",
  arguments: ["name"],
  flags: {
    ...NAME,
    from: required(text(`the source Secret, as ${SECRET_REF_FORMAT}`)),
    type: text(
      "the type of the receiving Secret (default for a new Secret: the source's type if it can be determined, or else Opaque)",
    ),
    force: toggle(
      "overwrite the Secret's own data, and recreate the Secret if --type differs from its type",
      "f",
    ),
    ...NO_WAIT,
  },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const [target, source] = [parseSecretRef(namespace, flags.name), parseSecretRef(flags.from, flags.name)];
    if (keyOf(source) === keyOf(target))
      throw new UserError("A Secret cannot be its own source. Name another with --from.");

    const dated = { [ConsentTimeAnnotation.acceptance]: new Date().toISOString() };
    const existing = await kube.get(Secrets, target);
    if (existing) {
      if (flags.type && flags.type !== existing.type) {
        if (!flags.force)
          throw new UserError(
            `Secret "${target.name}" has the type ${existing.type}, and a type cannot change. Pass --force to replace it.`,
          );
        await replaceWithType(kube, existing, flags.type);
      }
      await annotate(connection, target.name, (annotations, secret) => {
        if (!flags.force && !sourceOf(secret) && Object.values(secret.data ?? {}).some(Boolean))
          throw new UserError(
            `Secret "${target.name}" has data, which the source's data would replace. Choose another name, or pass --force.`,
          );
        return { ...withSource(annotations, source), ...dated };
      });
    } else {
      const type = flags.type ?? (await kube.get(Secrets, source).catch(ignoreStatus(403)))?.type ?? "Opaque";
      await kube.create(Secrets, {
        metadata: { ...target, annotations: { ...(withSource({}, source) as Annotations), ...dated } },
        type,
        data: placeholdersFor(type),
      });
    }
    print(`Secret "${target.name}" accepts ${keyOf(source)}`);
    if (flags.nowait) return;

    const readLink = async () => (await LinkInspector.of(kube, namespace))?.report({ source, target });
    const isDecided = async () => !["Behind", "Unknown"].includes((await readLink())?.state ?? "");
    await poll(isDecided, { timeoutMs: 10 * SECOND, everyMs: 250 });
    const link = await readLink();
    // The Secret was created as Opaque because the source's type was unknown. The keys that have arrived now
    // show the type.
    if (link?.state === TYPE_MISMATCH && !existing && !flags.type) {
      const filled = await mustGet(connection, Secrets, target.name);
      const type = typeForKeys(Object.keys(filled.data ?? {}));
      if (type) return replaceWithType(kube, filled, type);
    }
    // This is not a failure, because `accept` may run before `share`.
    if (link && link.state !== SYNCED)
      warnOnce(
        isReceiving(link.state) ? link.message : `The Secret has not received any data yet. ${link.message}`,
      );
  },
});

const revoke = action({
  names: ["revoke"],
  summary: "stop sharing a Secret with the targets in --to; without --to, stop receiving from its source",
  arguments: ["name"],
  flags: { ...NAME, to: list(text(`the target Secret, as ${SECRET_REF_FORMAT}`)) },
  async run({ name, to }, session) {
    const connection = await session.connect();
    if (!to) {
      const changed = await annotate(connection, name, (annotations) => ({
        ...withSource(annotations, undefined),
        [ConsentTimeAnnotation.acceptance]: null,
      }));
      if (!changed)
        throw new UserError(
          `Secret "${name}" follows no source. To stop sharing it, name the target with --to.`,
        );
      return print(`Secret "${name}" follows no source now, and keeps its data`);
    }
    for (const target of to.map((each) => parseSecretRef(each, name))) {
      const wasListed = await retryOnConflict(async () =>
        removeTargets(connection, await propagationsOf(connection, name), [target]),
      );
      const exists = await connection.kube.get(Secrets, { namespace: connection.namespace, name });
      const removeGrant = (annotations: Annotations) => ({
        ...withoutGrant(annotations, target),
        ...withShareDates(annotations, [target]),
      });
      const wasAnnotated = exists && (await annotate(connection, name, removeGrant));
      if (!wasListed && !wasAnnotated)
        throw new UserError(
          `Secret "${name}" is not shared with ${keyOf(target)}. See "clad secret list -n ${connection.namespace}".`,
        );
      print(`Secret "${name}" is no longer shared with ${keyOf(target)}`);
    }
    warnOnce(
      "The target's owner may have kept a copy of the data. If that matters, change the Secret's values.",
    );
  },
});

export const secretCommands: Group = {
  names: ["secret"],
  summary: "copy Secrets between namespaces and keep them in sync, with the consent of both sides",
  actions: [share, accept, revoke, listLinks, explain, audit],
};

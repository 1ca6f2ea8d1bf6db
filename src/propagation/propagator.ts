import { messageOf } from "../base/errors.ts";
import { hasStatus } from "../kube/client.ts";
import { timestamp } from "../kube/conditions.ts";

import { Events, Secrets } from "../kube/kinds.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { Context, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { sourceOf } from "./consent.ts";
import { areLinked, decide, isInCycle, withoutConsent, type Blocked } from "./link.ts";

/** Keeps each target Secret's data equal to its source's, in tenants' namespaces and in `namespaces`. */
export async function startPropagator(
  { kube, log, tenants }: Context,
  { namespaces }: { namespaces: string[] },
): Promise<Running> {
  const secrets = tenants.onDemand({ kind: Secrets, scope: { metadataOnly: true }, trim: keepConsent });
  const targetsOf = secrets.index((secret) => {
    const claim = sourceOf(secret);
    return claim && "source" in claim ? [keyOf(claim.source)] : [];
  });
  /** What each blocked target was last told, so that it is told once. */
  const reported = new Map<string, string>();

  const deliver = async (
    known: Stored,
    sourceRef: Ref,
    signal: AbortSignal,
  ): Promise<Blocked | undefined> => {
    const knownSource = secrets.get(sourceRef);
    if (!knownSource || !areLinked(knownSource, known)) return withoutConsent(sourceRef, refOf(known));
    if (isInCycle(known, (ref) => secrets.get(ref))) {
      return {
        reason: "Cycle",
        message: "This Secret is its own source, directly or through others. Remove one link.",
      };
    }

    // Only now is any data read, and consent is checked again on what was read.
    const [source, target] = await Promise.all(
      [sourceRef, refOf(known)].map((ref) => kube.get(Secrets, ref, { signal })),
    );
    if (!target) return undefined;
    const decision = decide(source, target, sourceRef);
    if (decision === "in step") return undefined;
    if ("blocked" in decision) return decision.blocked;
    try {
      await kube.update(Secrets, { ...target, data: decision.data }, { signal });
    } catch (error) {
      if (!hasStatus(error, 422)) throw error;
      const message = `The source's data does not suit a Secret of type ${target.type ?? ""}. Create it again with the source's type.`;
      return { reason: "Rejected", message };
    }
    log.info("propagated", { source: keyOf(sourceRef), target: keyOf(refOf(target)) });
    return undefined;
  };

  const report = async (target: Stored, blocked: Blocked | undefined, signal: AbortSignal) => {
    const { name, namespace, uid } = target.metadata;
    const key = keyOf(refOf(target));
    if (!blocked) return void reported.delete(key);
    if (reported.get(key) === blocked.message) return;
    await kube
      .create(
        Events,
        {
          metadata: { generateName: "propagation-", namespace },
          involvedObject: { apiVersion: "v1", kind: "Secret", name, namespace, uid },
          source: { component: "cladding-propagator" },
          type: "Warning",
          lastTimestamp: timestamp(new Date()),
          ...blocked,
        },
        { signal },
      )
      .catch((error: unknown) =>
        log.warn("cannot record an event", { target: key, error: messageOf(error) }),
      );
    reported.set(key, blocked.message);
  };

  const reconcile: Reconciler = async (ref, signal) => {
    const target = secrets.get(ref);
    const claim = target && sourceOf(target);
    if (!target || !claim) return undefined;
    const blocked =
      "problem" in claim
        ? { reason: "InvalidAnnotations", message: claim.problem }
        : await deliver(target, claim.source, signal);
    await report(target, blocked, signal);
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  secrets.onChange(({ object, deleted }) => {
    const key = keyOf(refOf(object));
    if (deleted || !sourceOf(object)) reported.delete(key);
    else queue.add(refOf(object));
    for (const target of targetsOf(key)) queue.add(refOf(target));
  });

  for (const namespace of namespaces) secrets.open(namespace);
  tenants.onChange((tenant, touched) => {
    for (const namespace of touched)
      secrets.setOpen(
        namespace,
        (tenants.serves(tenant) && tenants.hasRights(namespace)) || namespaces.includes(namespace),
      );
  });

  await whenSynced(secrets);
  return { lead: (term) => queue.run(term, secrets.all().filter(sourceOf).map(refOf)) };
}

/** Most Secrets take no part in propagation, so the cache holds little more than their names. */
function keepConsent({ metadata: { name, namespace, uid, resourceVersion, annotations } }: Stored) {
  const consent = Object.entries(annotations ?? {}).filter(([key]) => key.includes(".crossplane.io"));
  return { metadata: { name, namespace, uid, resourceVersion, annotations: Object.fromEntries(consent) } };
}

/** Starts the propagator, which keeps the data of each target Secret or ConfigMap equal to that of its source. */

import { TenantPropagations } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { CONTROLLER_SERVICE, NAMESPACE_PATH } from "../api/protocol.ts";
import { withMetricsToken } from "../auth/metrics-token.ts";
import { httpClient, requestJson } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import type { Context, RunningComponent } from "../component/context.ts";
import { hasStatus, withQuery } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import type { Stored } from "../kube/objects.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { EventRecorder } from "./event-recorder.ts";
import { LinkController } from "./link-controller.ts";
import { grantErrorsOf } from "./link-policy.ts";
import { LinkRecords } from "./link-records.ts";
import { registerMetrics } from "./metrics.ts";
import { Copier } from "./copier.ts";
import { ObjectIndex } from "./object-index.ts";
import { CopyCreator } from "./copy-creator.ts";
import { namespaceReceivers, tenantReceivers } from "./receivers.ts";
import { SHARED_KINDS } from "./shared-kinds.ts";
import { statusControllers } from "./status-controller.ts";

/**
 * Starts propagation in the tenants' namespaces and in `namespaces`. `isAlone` means that the rest of Cladding is not
 * installed.
 */
export async function startPropagator(
  context: Context,
  { namespaces, isAlone }: { namespaces: string[]; isAlone: boolean },
): Promise<RunningComponent> {
  const tenantPropagations = new Informer({ ...context, kind: TenantPropagations }).open(
    context.controlPlane,
  );
  // A copy would count as revoked while these are unknown. A 404 means that the CRD is not installed.
  const [receivers] = await Promise.all([
    isAlone ? namespaceReceivers(context, namespaces) : tenantReceivers(context),
    tenantPropagations.whenSynced((error) => hasStatus(error, 404)),
  ]);
  const engines = SHARED_KINDS.map((kind) => {
    const records = new LinkRecords(context, kind);
    const index = new ObjectIndex(context, { kind, namespaces, records, receivers, tenantPropagations });
    const [events, copier] = [new EventRecorder(context, kind), new Copier(context.kube, index)];
    const links = new LinkController(context, {
      index,
      records,
      events,
      copier,
      namespaceExists: async (name) => !isAlone && namespaceExists(context, name),
      onCopied: (source): void => observeCopy(source),
    });
    const creator = new CopyCreator(context, { index, copier, events });
    const controllers = [
      records.buffer,
      events,
      links,
      creator,
      ...statusControllers(context, { index, links, creator }),
    ];
    return { index, records, links, controllers, warnAboutAllGrants: warnAboutGrants(index, events) };
  });
  const observeCopy = registerMetrics(
    context.metrics,
    engines.map(({ index }) => index),
    () => engines.flatMap(({ links }) => links.states()),
  );

  await whenSynced(...engines.flatMap(({ index, records }) => [index.objects, records.ledger.informer]));
  return {
    onStartedLeading(leaderSignal) {
      for (const { controllers, warnAboutAllGrants } of engines) {
        for (const controller of controllers) controller.start(leaderSignal);
        warnAboutAllGrants();
      }
    },
  };
}

/** Records one Warning Event for each malformed or ambiguous grant. Returns the function that checks every object. */
function warnAboutGrants(index: ObjectIndex, events: EventRecorder): () => void {
  const reported = new WeakMap<Stored, string[]>();
  const check = (source: Stored, previous = source) => {
    const errors = events.isRunning ? grantErrorsOf(source, index) : [];
    for (const error of errors)
      if (!reported.get(previous)?.includes(error.message)) events.record(source, "Warning", error);
    const messages = errors.map(({ message }) => message);
    if (messages.length > 0) reported.set(source, messages);
  };
  const checkAll = () => index.objectsWithGrants().forEach((source) => check(source));
  index.objects.onChange(({ object, previous, deleted }) => {
    if (!deleted && object.metadata.annotations) check(object, previous);
  });
  index.resync.onChange(checkAll);
  return checkAll;
}

/** Asks the tenant controller, because the propagator has no permission to read Namespaces. */
async function namespaceExists({ addresses, controlPlane }: Context, name: string): Promise<boolean> {
  const origin = addresses.service({ namespace: controlPlane, name: CONTROLLER_SERVICE }, Port.service);
  const request = { target: withQuery(NAMESPACE_PATH, { name }) };
  const exists = await requestJson(withMetricsToken(httpClient(origin)), request, { timeoutMs: 5 * SECOND });
  if (typeof exists === "boolean") return exists;
  throw new Error("the tenant controller is not ready to say whether a namespace exists");
}

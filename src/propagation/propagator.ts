/** Starts the propagator, which keeps the data of each target Secret equal to the data of its source Secret. */

import { Port } from "../api/names.ts";
import { CONTROLLER_SERVICE, NAMESPACE_PATH } from "../api/protocol.ts";
import { withMetricsToken } from "../auth/metrics-token.ts";
import { httpClient, requestJson } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import type { Context, RunningComponent } from "../component/context.ts";
import { withQuery } from "../kube/client.ts";
import type { Stored } from "../kube/objects.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { EventRecorder } from "./event-recorder.ts";
import { LinkController } from "./link-controller.ts";
import { grantErrorsOf } from "./link-policy.ts";
import { LinkRecords } from "./link-records.ts";
import { registerMetrics } from "./metrics.ts";
import { SecretCopier } from "./secret-copier.ts";
import { SecretIndex } from "./secret-index.ts";
import { statusController } from "./status-controller.ts";

/**
 * Starts propagation in the tenants' namespaces and in `namespaces`. `isAlone` means that the rest of Cladding is not
 * installed.
 */
export async function startPropagator(
  context: Context,
  { namespaces, isAlone }: { namespaces: string[]; isAlone: boolean },
): Promise<RunningComponent> {
  const records = new LinkRecords(context);
  const index = new SecretIndex(context, namespaces, records);
  const events = new EventRecorder(context);
  const links: LinkController = new LinkController(context, {
    index,
    records,
    events,
    copier: new SecretCopier(context.kube, index),
    namespaceExists: async (name) => !isAlone && namespaceExists(context, name),
    onCopied: registerMetrics(context.metrics, index, () => links.states()),
  });
  const statuses = statusController(context, index, links);
  const warnAboutAllGrants = warnAboutGrants(index, events);

  await whenSynced(index.secrets, records.ledger.informer);
  return {
    onStartedLeading(leaderSignal) {
      for (const controller of [records.buffer, events, links, statuses]) controller.start(leaderSignal);
      warnAboutAllGrants();
    },
  };
}

/** Records one Warning Event for each malformed or ambiguous grant. Returns the function that checks every Secret. */
function warnAboutGrants(index: SecretIndex, events: EventRecorder): () => void {
  const reported = new WeakMap<Stored, string[]>();
  const check = (source: Stored, previous = source) => {
    const errors = events.isRunning ? grantErrorsOf(source, index) : [];
    for (const error of errors)
      if (!reported.get(previous)?.includes(error.message)) events.record(source, "Warning", error);
    const messages = errors.map(({ message }) => message);
    if (messages.length > 0) reported.set(source, messages);
  };
  const checkAll = () => index.secretsWithGrants().forEach((source) => check(source));
  index.secrets.onChange(({ object, previous, deleted }) => {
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

/** Makes and removes the objects of a tenant. */
import type { Secret } from "kubernetes-types/core/v1.js";
import { tenantBinding } from "../../api/rbac-rules.ts";
import { KeyAnnotation } from "../../api/key-rotation.ts";
import { Label } from "../../api/names.ts";
import { WORKLOAD_SELECTORS } from "../../api/fission-compat.ts";
import { MASTER_ENTRY } from "../../auth/derive.ts";
import { containsFields } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { hasStatus, ignoreStatus, isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import {
  Deployments,
  kindOf,
  LimitRanges,
  NetworkPolicies,
  Pods,
  ResourceQuotas,
  RoleBindings,
  Secrets,
  type Manifest,
} from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Kind, type KubeObject, type Ref } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import type { Step } from "./desired.ts";
import type { Verdicts } from "./status.ts";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

export interface Pass {
  kube: KubeClient;
  signal: AbortSignal;
}

export interface Outcome {
  verdicts: Verdicts;
  /** The first step that the API server refused. */
  failure?: ConditionState;
  /** Whether anything had to be written. */
  changed: boolean;
}

/** `isNew` skips the reads, which would find nothing. Throws what says nothing about the tenant, such as an outage. */
export async function provision(
  pass: Pass,
  [rights, ...others]: [Step, ...Step[]],
  isNew: boolean,
): Promise<Outcome> {
  const outcome: Outcome = { verdicts: {}, changed: false };
  const take = async ({ condition, done, objects, unwanted, isBanned }: Step) => {
    const results = await Promise.allSettled([
      ...objects.map((object) => patiently(pass, () => ensure(pass, object, isNew, isBanned))),
      ...unwanted.map((object) => patiently(pass, () => ensureAbsent(pass, object))),
    ]);
    outcome.changed ||= results.some((result) => result.status === "fulfilled" && result.value);
    const error: unknown = results.find((result) => result.status === "rejected")?.reason;
    if (!error) return done;
    if (!isRejectedByApiServer(error)) throw new Error(`${condition}: ${messageOf(error)}`, { cause: error });
    return stalled("ProvisioningFailed", `${error.message}. Mend that, and it is tried again.`);
  };

  const granted = await take(rights);
  outcome.verdicts[rights.condition] = granted;
  if (granted?.status === "True") {
    const verdicts = await Promise.all(others.map(take));
    others.forEach(({ condition }, i) => (outcome.verdicts[condition] = verdicts[i]));
  }
  outcome.failure = Object.values(outcome.verdicts).find((verdict) => verdict?.status === "False");
  return outcome;
}

/** Removes what the steps have made in these namespaces. A 403 means that an earlier pass has taken our rights. */
export async function deprovision(
  { kube, signal }: Pass,
  [rights, ...others]: [Step, ...Step[]],
  namespaces: string[],
) {
  for (const steps of [others, [rights]]) {
    const objects = steps.flatMap(({ objects, unwanted }) => [...objects, ...unwanted]);
    await Promise.all(
      objects
        .filter((object) => namespaces.includes(namespaceOf(object)))
        .map((object) => kube.delete(kindOf(object), refOf(object), { signal }).catch(ignoreStatus(403))),
    );
  }
}

/** Pools, builders and pods, Fission's too. Those that are terminating do not count: their kubelet needs none of our rights to finish. */
export async function workloadsIn(
  pass: Pass,
  namespace: string,
  controlPlane: string,
): Promise<{ kind: Kind; ref: Ref }[]> {
  const { kube, signal } = pass;
  const scopes = [...WORKLOAD_SELECTORS, Label.connector].map((labelSelector) => ({
    namespace,
    labelSelector,
    metadataOnly: true,
  }));
  const list = async () => {
    const found = [];
    for (const kind of [Deployments, Pods]) {
      const lists = await Promise.all(scopes.map((scope) => kube.list<KubeObject>(kind, scope, { signal })));
      const items = lists.flatMap((each) => each.items);
      found.push(...items.filter((each) => !isDeleting(each)).map((each) => ({ kind, ref: refOf(each) })));
    }
    return found;
  };
  const found = await list().catch(ignoreStatus(403));
  if (found) return found;

  // Our own binding is missing. Only if we may not have it back is there nothing more that we can do here.
  const regained = await bindSelf(pass, namespace, controlPlane).catch(ignoreStatus(403, 404));
  return regained ? patiently(pass, list) : [];
}

/** Reads in a namespace, with our own binding made first if it is missing. No other component gets one here. */
export async function withRights<T>(
  pass: Pass,
  namespace: string,
  controlPlane: string,
  read: () => Promise<T>,
): Promise<T> {
  const found = await read().catch(ignoreStatus(403));
  if (found) return found;
  await patiently(pass, () => bindSelf(pass, namespace, controlPlane));
  return patiently(pass, read);
}

function bindSelf(pass: Pass, namespace: string, controlPlane: string): Promise<boolean> {
  return ensure(pass, tenantBinding("tenantcontroller", namespace, controlPlane), true);
}

/** Has the kubelets bring the pods' mounted keys up to date at once. They get there without it. */
export async function refreshKeys({ kube, signal }: Pass, namespace: string, mark: string): Promise<void> {
  const metadata = { annotations: { [KeyAnnotation.refresh]: mark } };
  for (const labelSelector of WORKLOAD_SELECTORS) {
    const pods = await kube.list(Pods, { namespace, labelSelector, metadataOnly: true }, { signal });
    for (const pod of pods.items)
      await kube.patch(Pods, refOf(pod), { metadata }, { signal }).catch(ignoreStatus(400, 403, 404, 422));
  }
}

async function ensure(
  { kube, signal }: Pass,
  object: Manifest,
  isNew: boolean,
  isBanned?: Step["isBanned"],
): Promise<boolean> {
  const [kind, ref] = [kindOf(object), refOf(object)];
  const actual = isNew ? undefined : await kube.get(kind, ref, { signal });
  if (isAsWanted(actual, object) && !removalOf(actual, isBanned)) return false;
  const write = async () => {
    // An apply drops only the fields that we own.
    const removal = removalOf(await kube.apply(object, { signal }), isBanned);
    if (removal) await kube.patch(kind, ref, removal, { signal });
  };
  await write().catch(async (error: unknown) => {
    // A binding's role and an immutable Secret cannot be changed back, only replaced.
    const replaceable = [RoleBindings.kind, Secrets.kind].includes(kind.kind);
    if (!replaceable || !hasStatus(error, 422) || !/immutable|cannot change roleRef/.test(error.message))
      throw error;
    await kube.delete(kind, ref, { signal });
    await write();
  });
  return true;
}

/** The patch that rids a Secret of its banned entries, and of the copy of them that `kubectl apply` leaves. */
function removalOf(secret: Pick<Secret, "data" | "metadata"> | undefined, isBanned: Step["isBanned"]) {
  if (!secret || !isBanned) return undefined;
  const entries = Object.keys(secret.data ?? {}).filter(isBanned);
  const hasCopy = isBanned(MASTER_ENTRY) && secret.metadata?.annotations?.[LAST_APPLIED] !== undefined;
  if (!hasCopy && entries.length === 0) return undefined;
  return {
    metadata: { annotations: { [LAST_APPLIED]: null } },
    data: Object.fromEntries(entries.map((entry) => [entry, null])),
  };
}

async function ensureAbsent({ kube, signal }: Pass, object: Manifest): Promise<boolean> {
  const [kind, ref] = [kindOf(object), refOf(object)];
  return (await kube.get(kind, ref, { signal })) !== undefined && kube.delete(kind, ref, { signal });
}

type Specified = KubeObject & { spec?: { podSelector?: unknown; hard?: unknown } };

export function isAsWanted(actual: Specified | undefined, wanted: Manifest<Specified>): boolean {
  // The API server rewrites quantities, as 1000m to 1.
  if ([ResourceQuotas.kind, LimitRanges.kind].includes(wanted.kind))
    return containsFields(actual, wanted, (a, b) => a === b || parseQuantity(a) === parseQuantity(b));
  if (!containsFields(actual, wanted)) return false;
  // One more label in a selector would leave the pods without a policy.
  return (
    wanted.kind !== NetworkPolicies.kind ||
    containsFields(wanted.spec?.podSelector, actual?.spec?.podSelector)
  );
}

/** A new RoleBinding or namespace label takes a moment to reach the API server's own caches. */
function patiently<T>({ signal }: Pass, attempt: () => Promise<T>): Promise<T> {
  return withRetry(attempt, {
    retryForMs: 3 * SECOND,
    isRetryable: (error) => hasStatus(error, 403),
    signal,
  });
}

/** Decides which tenant a Namespace is, and keeps its id there. */
import { randomBytes } from "node:crypto";
import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { grantsIn } from "../../api/grants.ts";
import {
  ID_LABEL,
  ID_PREFIX,
  idsIn,
  newEntryKey,
  type Identities,
  type Identity,
} from "../../api/identities.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { Annotation, AUTH_SECRET } from "../../api/names.ts";
import { isAutoCreated } from "../../api/tenants.ts";
import { decodeKey, TENANT_KEY_ENTRIES } from "../../auth/derive.ts";
import { hashObject, sha256 } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import type { WriteContext } from "../../kube/children.ts";
import { isRejectedByApiServer } from "../../kube/client.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { ConfigMaps, Namespaces, Secrets } from "../../kube/kinds.ts";
import { clusterRef, isDeleting, namespaceOf, secretValue, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Directory } from "./informers.ts";
import { provisioningFailed, readWithOwnBinding } from "./apply.ts";

/** A backup from before there were ids has only the tenant's keys, and a restore skips those once we have written ours. */
const RESTORED_KEYS_WAIT_MS = 20 * SECOND;

/** Of one Namespace, since its tenant can delete its id as often as it likes. The first is always kept. */
const MAX_IDS = 8;

export interface IdentifyResult {
  /** Why nothing may be provisioned yet. */
  blocking?: ConditionState;
  /** Why the namespace has no id. */
  warning?: ConditionState;
}

export class TenantIdentifier {
  readonly identities: Identities;
  readonly #context: KeyedContext;
  readonly #informers: Directory;
  /** Open only where a former tenant's id may yet be restored. */
  readonly #idConfigMaps: Informer<ConfigMap>;
  readonly #results = new Map<string, { digest: string; result: IdentifyResult }>();

  /** `onChange` is called with a tenant's name when its identity record or its id ConfigMaps change. */
  constructor(context: KeyedContext, informers: Directory, onChange: (name: string) => void) {
    const { kube, log, signal, tenants } = context;
    this.identities = tenants.identities;
    this.#context = context;
    this.#informers = informers;
    this.#idConfigMaps = new Informer({
      kube,
      log,
      signal,
      kind: ConfigMaps,
      scope: { labelSelector: ID_LABEL },
      transform,
    });
    this.#idConfigMaps.onChange(({ object }) => onChange(namespaceOf(object)));
    this.identities.onChange(onChange);
  }

  /** Reads the namespace only if `isDue`, or if something that it depends on has changed. */
  async identify(
    context: WriteContext,
    tenant: Stored<FissionTenant>,
    isDue: boolean,
  ): Promise<IdentifyResult> {
    const name = tenant.spec.namespace;
    const digest = hashObject([
      this.#informers.namespace(name)?.metadata.uid,
      tenant.metadata.annotations?.[Annotation.checkRequested],
      this.#idConfigMaps.inNamespace(name).map(({ metadata }) => metadata.resourceVersion),
      this.identities.of(name).former,
    ]);
    let last = this.#results.get(name);
    const isStillValid = this.#isRecorded(name)
      ? !last?.result.blocking
      : last?.result.warning && !this.identities.of(name).first;
    if (isDue || last?.digest !== digest || !isStillValid)
      this.#results.set(name, (last = { digest, result: await this.#tryRecord(context, name) }));
    if (last.result.blocking) return last.result;
    await this.identities.change(name, (identity) => withGrantsOf(tenant, identity), context.signal);
    this.#idConfigMaps.setOpen(name, this.identities.of(name).former.length > 0);
    return last.result;
  }

  /** The name is not being served. */
  forget(name: string): void {
    this.#results.delete(name);
    this.#idConfigMaps.setOpen(name, false);
  }

  /** Its FissionTenant is gone, so whatever a later one grants is meant for the tenant of that time. */
  forgetGrants(name: string, signal: AbortSignal): Promise<void> {
    return this.identities.change(name, (identity) => identity.with(() => ({ grants: undefined })), signal);
  }

  async #tryRecord(context: WriteContext, name: string): Promise<IdentifyResult> {
    try {
      return await this.#record(context, name);
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      const condition = provisioningFailed(error);
      // A tenant that we know, or the first of its name, is served without that.
      return this.#isRecorded(name) || !this.identities.of(name).first
        ? { warning: condition }
        : { blocking: condition };
    }
  }

  #isRecorded(name: string): boolean {
    const { record, latest = "" } = this.identities.of(name);
    const entry = record[latest];
    return entry !== undefined && !entry.purge && entry.uid === this.#informers.namespace(name)?.metadata.uid;
  }

  async #record(context: WriteContext, name: string): Promise<IdentifyResult> {
    const { kube, signal } = context;
    const [{ items }, secret] = await readWithOwnBinding(context, name, this.#context.controlPlane, () =>
      Promise.all([
        kube.list(ConfigMaps, { namespace: name, labelSelector: ID_LABEL }, { signal, transform }),
        kube.get(Secrets, { namespace: name, name: AUTH_SECRET }, { signal }),
      ]),
    );
    // After those, and from no cache, so that a later Namespace's id is never recorded for an earlier one.
    const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
    if (!namespace || isDeleting(namespace))
      return { blocking: stalled("NamespaceTerminating", `Namespace ${name} is being deleted.`) };
    const { uid, creationTimestamp = "" } = namespace.metadata;
    const storageKey = secretValue(secret, TENANT_KEY_ENTRIES.storagesvc);
    const key = storageKey && sha256(decodeKey(storageKey));
    const ids = idsIn(name, items);
    // In a Namespace that we have served before, the key may be one that we wrote while the ledger was missing.
    const provenIn = (identity: Identity) =>
      identity.provenBy(
        uid,
        key && !Object.values(identity.record).some((entry) => entry.uid === uid) ? [...ids, key] : ids,
      );

    const before = this.identities.of(name);
    const awaitsKeys =
      provenIn(before).length === 0 &&
      before.tenants.some((tenant) => before.record[tenant]?.key) &&
      Date.now() - Date.parse(creationTimestamp) < RESTORED_KEYS_WAIT_MS;
    if (awaitsKeys)
      return {
        blocking: progressing("AwaitingRestore", "Waiting to see whether a restore brings its keys."),
      };

    const created = ids.length > 0 ? {} : await this.#createId(context, name);
    const namespaceIds = created.id ? [created.id] : ids;
    await this.identities.change(
      name,
      (identity) => {
        const served = identity.servedIn(uid, provenIn(identity));
        const isFromBeforeIds = identity.keys.length === 0 && ids.length === 0;
        return withId(served, namespaceIds).with(() => isFromBeforeIds && { key });
      },
      signal,
    );
    const after = this.identities.of(name);
    if (before.present && after.present !== before.present)
      this.#context.log.info("a name has another tenant", { namespace: name, tenant: after.present });
    return { warning: created.warning };
  }

  /** Under a name of its own, because a restore skips an object that exists. */
  async #createId(
    { kube, signal }: WriteContext,
    namespace: string,
  ): Promise<{ id?: string; warning?: ConditionState }> {
    const id = randomBytes(32).toString("hex");
    const labels = { ...PROVISIONED_LABELS, [ID_LABEL]: "" };
    const metadata = { namespace, name: ID_PREFIX + newEntryKey(), labels };
    try {
      await kube.create(ConfigMaps, { metadata, immutable: true, data: { namespace, id } }, { signal });
      return { id: sha256(id) };
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      const cause = `Its id cannot be written, so a restore of it would be a new tenant: ${error.message}.`;
      return { warning: stalled("IdNotWritten", `${cause} Mend that, and it is tried again.`) };
    }
  }
}

/** Unless the present tenant has one of these ids on record, the first of them becomes its own. */
function withId(identity: Identity, namespaceIds: string[]): Identity {
  const recorded = identity.keysOf(identity.present).flatMap((key) => identity.record[key]?.ids ?? []);
  const [id] = namespaceIds;
  if (!id || namespaceIds.some((each) => recorded.includes(each))) return identity;
  return identity.with(
    ({ ids }, key) =>
      key === identity.latest && { ids: [...ids.slice(0, 1), ...ids.slice(1).slice(2 - MAX_IDS), id] },
  );
}

/** A former tenant's grant is forgotten once it has left the spec, so that writing it again gives it to the present one. */
function withGrantsOf(tenant: FissionTenant, identity: Identity): Identity {
  // One that we have made may be about to get the spec that the ledger has for it.
  if (isAutoCreated(tenant)) return identity;
  const grants = grantsIn(tenant.spec);
  return identity.with((entry, key) => {
    const kept = identity.isPresent(key)
      ? grants.filter((grant) => key === identity.latest && !identity.withheld.includes(grant))
      : grants.filter((grant) => entry.grants?.includes(grant));
    return { grants: kept.length > 0 ? kept : undefined };
  });
}

/** A tenant can give the label to any number of large ConfigMaps. */
function transform({ metadata: { name, namespace, uid, resourceVersion }, data = {} }: Stored<ConfigMap>) {
  return {
    metadata: { name, namespace, uid, resourceVersion },
    data: {
      namespace: data.namespace === namespace ? (namespace ?? "") : "",
      id: data.id?.length === 64 ? data.id : "",
    },
  };
}

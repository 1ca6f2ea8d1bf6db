/**
 * Decides whether a Namespace is a new tenant or a restored one, and records that in the ledger. It also
 * keeps the tenant's random id in a ConfigMap in the Namespace, so that a backup includes it. See
 * `api/identities.ts`.
 */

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
import { isRejectedByApiServer } from "../../kube/client.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { ConfigMaps, Namespaces, Secrets } from "../../kube/kinds.ts";
import { clusterRef, isDeleting, namespaceOf, secretValue, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { TenantInformers } from "./informers.ts";
import { provisioningFailed, readWithOwnBinding } from "./apply.ts";
import type { TenantContext } from "./types.ts";

/**
 * How long a new Namespace waits for a restore to bring its keys. A backup from Cladding 0.1.0 has no id, so
 * only the keys identify the tenant, and a restore skips their Secret once Cladding has written a new one.
 */
const RESTORED_KEYS_WAIT_MS = 20 * SECOND;

/**
 * The most ids that are recorded for a Namespace, whose tenant can delete its id repeatedly. The first is
 * kept.
 */
const MAX_IDS = 8;

const AWAITING_RESTORE = progressing(
  "AwaitingRestore",
  "Waiting briefly in case a restore brings the tenant's keys.",
);

export interface IdentifyResult {
  /** Why the tenant may not be provisioned yet. */
  blocking?: ConditionState;
  /** Why the namespace has no id. The tenant is provisioned anyway. */
  warning?: ConditionState;
}

export class TenantIdentifier {
  readonly identities: Identities;
  readonly #context: KeyedContext;
  readonly #informers: TenantInformers;
  /** Watches only namespaces that had an earlier tenant, whose id a restore may still bring. */
  readonly #idConfigMaps: Informer<ConfigMap>;
  readonly #results = new Map<string, { digest: string; result: IdentifyResult }>();

  /** `onChange` is called with a tenant's name when its identity record or its id ConfigMaps change. */
  constructor(context: KeyedContext, informers: TenantInformers, onChange: (name: string) => void) {
    const { kube, log, signal, tenants } = context;
    this.identities = tenants.identities;
    this.#context = context;
    this.#informers = informers;
    const scope = { labelSelector: ID_LABEL };
    this.#idConfigMaps = new Informer({ kube, log, signal, kind: ConfigMaps, scope, transform });
    this.#idConfigMaps.onChange(({ object }) => onChange(namespaceOf(object)));
    this.identities.onChange(onChange);
  }

  /**
   * Records which tenant the namespace is. It reads the namespace only if `isDue` or if an input has changed.
   */
  async identify(
    context: TenantContext,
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

  /** Drops what is cached for a namespace that is not being served. */
  forget(name: string): void {
    this.#results.delete(name);
    this.#idConfigMaps.setOpen(name, false);
  }

  /**
   * Clears the recorded grants when a FissionTenant is deleted, so that all grants of the next FissionTenant
   * apply.
   */
  forgetGrants(name: string, signal: AbortSignal): Promise<void> {
    return this.identities.change(name, (identity) => identity.with(() => ({ grants: undefined })), signal);
  }

  async #tryRecord(context: TenantContext, name: string): Promise<IdentifyResult> {
    try {
      return await this.#record(context, name);
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      const condition = provisioningFailed(error);
      // A tenant that is already recorded, or is the first with its name, can be served despite the error.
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

  async #record(context: TenantContext, name: string): Promise<IdentifyResult> {
    const { kube, signal } = context;
    const [{ items }, secret] = await readWithOwnBinding(context, name, () =>
      Promise.all([
        kube.list(ConfigMaps, { namespace: name, labelSelector: ID_LABEL }, { signal, transform }),
        kube.get(Secrets, { namespace: name, name: AUTH_SECRET }, { signal }),
      ]),
    );
    // The Namespace is read after the ids and not from a cache, so that the id of a recreated Namespace is
    // never recorded for the previous one.
    const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
    if (!namespace || isDeleting(namespace))
      return { blocking: stalled("NamespaceTerminating", `Namespace ${name} is being deleted.`) };
    const { uid, creationTimestamp = "" } = namespace.metadata;
    const storageKey = secretValue(secret, TENANT_KEY_ENTRIES.storagesvc);
    const key = storageKey && sha256(decodeKey(storageKey));
    const ids = idsIn(name, items);
    // In a Namespace that was served before, the key proves nothing: Cladding may have written it while the
    // ledger was missing.
    const provenIn = (identity: Identity) =>
      identity.tenantsMatching(
        uid,
        key && !Object.values(identity.record).some((entry) => entry.uid === uid) ? [...ids, key] : ids,
      );

    const before = this.identities.of(name);
    const awaitsKeys =
      provenIn(before).length === 0 &&
      before.tenants.some((tenant) => before.record[tenant]?.key) &&
      Date.now() - Date.parse(creationTimestamp) < RESTORED_KEYS_WAIT_MS;
    if (awaitsKeys) return { blocking: AWAITING_RESTORE };

    const created = ids.length > 0 ? {} : await this.#createId(context, name);
    const namespaceIds = created.id ? [created.id] : ids;
    await this.identities.change(
      name,
      (identity) => {
        const served = identity.withNamespace(uid, provenIn(identity));
        const isFromBeforeIds = identity.keys.length === 0 && ids.length === 0;
        return withId(served, namespaceIds).with(() => isFromBeforeIds && { key });
      },
      signal,
    );
    const after = this.identities.of(name);
    if (before.current && after.current !== before.current)
      this.#context.log.info("a namespace's name now belongs to a different tenant", {
        namespace: name,
        tenant: after.current,
      });
    return { warning: created.warning };
  }

  /**
   * Creates an id ConfigMap. Its name is random, because a restore skips an object whose name already exists.
   */
  async #createId(
    { kube, signal }: TenantContext,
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
      const cause = `The ConfigMap with the tenant's id cannot be created, so a restored namespace would be a new tenant: ${error.message}.`;
      return { warning: stalled("IdNotWritten", `${cause} Fix the cause, and Cladding will retry.`) };
    }
  }
}

/**
 * Adds the first of `namespaceIds` to the current tenant's record, unless one of them is already recorded.
 */
function withId(identity: Identity, namespaceIds: string[]): Identity {
  const recorded = identity.keysOf(identity.current).flatMap((key) => identity.record[key]?.ids ?? []);
  const [id] = namespaceIds;
  if (!id || namespaceIds.some((each) => recorded.includes(each))) return identity;
  return identity.with(
    ({ ids }, key) =>
      key === identity.latest && { ids: [...ids.slice(0, 1), ...ids.slice(1).slice(2 - MAX_IDS), id] },
  );
}

/**
 * Records the spec's grants. An earlier tenant's grant is dropped from the record once it is no longer in the
 * spec, so that writing it to the spec again gives it to the current tenant.
 */
function withGrantsOf(tenant: FissionTenant, identity: Identity): Identity {
  // A FissionTenant that Cladding created may be about to get its spec from the ledger.
  if (isAutoCreated(tenant)) return identity;
  const grants = grantsIn(tenant.spec);
  return identity.with((entry, key) => {
    const kept = identity.isCurrent(key)
      ? grants.filter((grant) => key === identity.latest && !identity.withheld.includes(grant))
      : grants.filter((grant) => entry.grants?.includes(grant));
    return { grants: kept.length > 0 ? kept : undefined };
  });
}

/**
 * Keeps only the id and namespace, because a tenant can put the id label on any number of large ConfigMaps.
 */
function transform({ metadata: { name, namespace, uid, resourceVersion }, data = {} }: Stored<ConfigMap>) {
  return {
    metadata: { name, namespace, uid, resourceVersion },
    data: {
      namespace: data.namespace === namespace ? (namespace ?? "") : "",
      id: data.id?.length === 64 ? data.id : "",
    },
  };
}

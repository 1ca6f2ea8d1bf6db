/** Decides which tenant a Namespace is, and keeps its id there. */
import { randomBytes } from "node:crypto";
import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { grantsIn } from "../../api/grants.ts";
import { ID_LABEL, ID_PREFIX, Identity, idsIn, newEntryKey, type Identities } from "../../api/identities.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import type { Ledger } from "../../api/ledger.ts";
import { Annotation, AUTH_SECRET } from "../../api/names.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { isAutoCreated } from "../../api/tenants.ts";
import { decodeKey, TENANT_KEY_ENTRIES } from "../../auth/derive.ts";
import { hashObject, sha256 } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { isRejectedByApiServer } from "../../kube/client.ts";
import { progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { ConfigMaps, Namespaces, Secrets } from "../../kube/kinds.ts";
import { clusterRef, isDeleting, namespaceOf, secretValue, type Stored } from "../../kube/objects.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Directory } from "./informers.ts";
import { withRights, type Pass } from "./apply.ts";

/** A backup from before there were ids has only the tenant's keys, and a restore skips those once we have written ours. */
const KEYS_HEAD_START_MS = 20 * SECOND;

/** Of one Namespace, since its tenant can delete its id as often as it likes. The first is always kept. */
const MOST_IDS = 8;

interface Sources {
  directory: Directory;
  records: Ledger<TenantRecord>;
  /** Told of a name whose record or ids have changed. */
  onChange: (name: string) => void;
}

export interface Finding {
  /** Why nothing may be provisioned yet. */
  obstacle?: ConditionState;
  /** Why the namespace has no id. */
  flaw?: ConditionState;
}

export class Identification {
  readonly identities: Identities;
  readonly #context: KeyedContext;
  readonly #sources: Sources;
  /** Open only where a former tenant's id may yet be restored. */
  readonly #ids: Informer<ConfigMap>;
  readonly #findings = new Map<string, { digest: string; finding: Finding }>();

  constructor(context: KeyedContext, sources: Sources) {
    const { kube, log, signal, tenants } = context;
    this.identities = tenants.identities;
    this.#context = context;
    this.#sources = sources;
    this.#ids = new Informer({
      kube,
      log,
      signal,
      kind: ConfigMaps,
      scope: { labelSelector: ID_LABEL },
      transform,
    });
    this.#ids.onChange(({ object }) => sources.onChange(namespaceOf(object)));
    this.identities.onChange(sources.onChange);
  }

  /** Records the tenants that left before there were ids, whose names could otherwise be taken for unused. */
  onStartedLeading(leaderSignal: AbortSignal): void {
    const { records } = this.#sources;
    const entries = this.identities.ledger
      .tenants()
      .flatMap((name) => Object.values(this.identities.of(name).record));
    const firstIdAt = entries.reduce((first, { since }) => Math.min(first, since), Date.now());
    const leftAt = (name: string) => Date.parse(records.read(name)?.at ?? "");
    // A record that a restore has brought says nothing of a Namespace in this cluster.
    const names = records
      .tenants()
      .filter((name) => records.read(name)?.offboarded && leftAt(name) < firstIdAt)
      .filter((name) => records.arrivedAt(name) <= leftAt(name) + SECOND);
    const times = new Map(names.map((name) => [name, leftAt(name)]));
    new WorkQueue({
      log: this.#context.log,
      reconcile: ({ name }, signal) => this.#recordLeft(name, times.get(name) ?? 0, signal),
    }).run(leaderSignal, names.map(clusterRef));
  }

  /** Reads the namespace only if `isDue`, or if something that it depends on has changed. */
  async identify(pass: Pass, tenant: Stored<FissionTenant>, isDue: boolean): Promise<Finding> {
    const name = tenant.spec.namespace;
    const digest = hashObject([
      this.#sources.directory.namespace(name)?.metadata.uid,
      tenant.metadata.annotations?.[Annotation.checkRequested],
      this.#ids.inNamespace(name).map(({ metadata }) => metadata.resourceVersion),
      this.identities.of(name).former,
    ]);
    let last = this.#findings.get(name);
    const holds = this.#isRecorded(name)
      ? !last?.finding.obstacle
      : last?.finding.flaw && !this.identities.of(name).first;
    if (isDue || last?.digest !== digest || !holds)
      this.#findings.set(name, (last = { digest, finding: await this.#look(pass, name) }));
    if (last.finding.obstacle) return last.finding;
    await this.identities.change(name, (identity) => withGrantsOf(tenant, identity), pass.signal);
    this.#ids.setOpen(name, this.identities.of(name).former.length > 0);
    return last.finding;
  }

  /** The name is not being served. */
  forget(name: string): void {
    this.#findings.delete(name);
    this.#ids.setOpen(name, false);
  }

  /** Its FissionTenant is gone, so whatever a later one grants is meant for the tenant of that time. */
  forgetGrants(name: string, signal: AbortSignal): Promise<void> {
    return this.identities.change(name, (identity) => identity.with(() => ({ grants: undefined })), signal);
  }

  async #look(pass: Pass, name: string): Promise<Finding> {
    try {
      return await this.#record(pass, name);
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      const verdict = stalled("ProvisioningFailed", `${error.message}. Mend that, and it is tried again.`);
      // A tenant that we know, or the first of its name, is served without that.
      return this.#isRecorded(name) || !this.identities.of(name).first
        ? { flaw: verdict }
        : { obstacle: verdict };
    }
  }

  #isRecorded(name: string): boolean {
    const { record, latest = "" } = this.identities.of(name);
    const entry = record[latest];
    return (
      entry !== undefined &&
      !entry.purge &&
      entry.uid === this.#sources.directory.namespace(name)?.metadata.uid
    );
  }

  async #record(pass: Pass, name: string): Promise<Finding> {
    const { kube, signal } = pass;
    const [{ items }, secret] = await withRights(pass, name, this.#context.controlPlane, () =>
      Promise.all([
        kube.list(ConfigMaps, { namespace: name, labelSelector: ID_LABEL }, { signal, transform }),
        kube.get(Secrets, { namespace: name, name: AUTH_SECRET }, { signal }),
      ]),
    );
    // After those, and from no cache, so that a later Namespace's id is never recorded for an earlier one.
    const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
    if (!namespace || isDeleting(namespace))
      return { obstacle: stalled("NamespaceTerminating", `Namespace ${name} is being deleted.`) };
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
      Date.now() - Date.parse(creationTimestamp) < KEYS_HEAD_START_MS;
    if (awaitsKeys)
      return {
        obstacle: progressing("AwaitingRestore", "Waiting to see whether a restore brings its keys."),
      };

    const made = ids.length > 0 ? {} : await this.#makeId(pass, name);
    const held = made.id ? [made.id] : ids;
    await this.identities.change(
      name,
      (identity) => {
        const served = identity.servedIn(uid, provenIn(identity));
        const isFromBeforeIds = identity.keys.length === 0 && ids.length === 0;
        return withId(served, held).with(() => isFromBeforeIds && { key });
      },
      signal,
    );
    const after = this.identities.of(name);
    if (before.present && after.present !== before.present)
      this.#context.log.info("a name has another tenant", { namespace: name, tenant: after.present });
    return { flaw: made.flaw };
  }

  /** Under a name of its own, because a restore skips an object that exists. */
  async #makeId({ kube, signal }: Pass, namespace: string): Promise<{ id?: string; flaw?: ConditionState }> {
    const id = randomBytes(32).toString("hex");
    const labels = { ...PROVISIONED_LABELS, [ID_LABEL]: "" };
    const metadata = { namespace, name: ID_PREFIX + newEntryKey(), labels };
    try {
      await kube.create(ConfigMaps, { metadata, immutable: true, data: { namespace, id } }, { signal });
      return { id: sha256(id) };
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      const cause = `Its id cannot be written, so a restore of it would be a new tenant: ${error.message}.`;
      return { flaw: stalled("IdNotWritten", `${cause} Mend that, and it is tried again.`) };
    }
  }

  async #recordLeft(name: string, leftAt: number, signal: AbortSignal): Promise<undefined> {
    const { uid = "", creationTimestamp = "" } = this.#sources.directory.namespace(name)?.metadata ?? {};
    const storageKey = this.#context.keys?.("storagesvc", name)[0];
    const entry = {
      at: Date.now(),
      since: Date.now(),
      uid: Date.parse(creationTimestamp) <= leftAt ? uid : "",
      ids: [],
      key: storageKey && sha256(storageKey),
    };
    const first = new Identity({ [newEntryKey()]: entry });
    await this.identities.change(name, (identity) => (identity.first ? identity : first), signal);
    return undefined;
  }
}

/** Unless the present tenant has one of these ids on record, the first of them becomes its own. */
function withId(identity: Identity, held: string[]): Identity {
  const recorded = identity.keysOf(identity.present).flatMap((key) => identity.record[key]?.ids ?? []);
  const [id] = held;
  if (!id || held.some((each) => recorded.includes(each))) return identity;
  return identity.with(
    ({ ids }, key) =>
      key === identity.latest && { ids: [...ids.slice(0, 1), ...ids.slice(1).slice(2 - MOST_IDS), id] },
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

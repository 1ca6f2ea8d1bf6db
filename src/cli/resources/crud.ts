/** The steps that the commands for every kind share: get, list, create, update and delete. */

import type { FunctionPod } from "../../api/function-pods.ts";
import { accountName } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { poll, SECOND } from "../../base/time.ts";
import { hasStatus, ignoreStatus, type Scope } from "../../kube/client.ts";
import { Pods, ServiceAccounts } from "../../kube/kinds.ts";
import { refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { text, toggle, type Values } from "../framework/flags.ts";
import { podNamespaces } from "../client/discovery.ts";
import { type LISTING } from "../output/printers.ts";
import type { Connection, Session } from "../framework/context.ts";
import { print } from "../output/terminal.ts";
import type { DELETION, NAME, NO_WAIT } from "./common-flags.ts";
import { requireReady, FAILURE_GRACE_MS } from "./wait.ts";
import { type SpecObject } from "../spec/model.ts";

export const SPECDIR = { specdir: text("the spec directory (default specs)") };
export const TO_SPEC = { spec: toggle("write to the spec directory instead of the cluster"), ...SPECDIR };
export const SPEC = { ...TO_SPEC, dry: toggle("print the spec, without saving anything") };

/**
 * Returns the spec writer that a command uses instead of the cluster, or `undefined` without --spec or --dry.
 */
export async function specWriterFor(flags: Partial<Values<typeof SPEC>>, session: Session) {
  if (!flags.spec && !flags.dry) return undefined;
  return (await import("../spec/writer.ts")).SpecWriter.open(flags, session.givenNamespace);
}

/**
 * Throws unless the namespace is a tenant. No controller would reconcile an object in any other namespace.
 */
export async function requireTenant(connection: Connection): Promise<void> {
  if (!(await isTenant(connection))) throw new UserError(notATenantMessage(connection.namespace));
}

export function notATenantMessage(namespace: string): string {
  return `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}", or choose a tenant with -n.`;
}

export async function isTenant({ kube, namespace }: Connection): Promise<boolean> {
  // Every tenant has this ServiceAccount. A tenant's members can read it, but they cannot read
  // FissionTenants.
  const isServed = () =>
    kube
      .get(ServiceAccounts, { namespace, name: accountName("fetcher") })
      .catch((error: unknown) => ignoreStatus(403)(error) ?? true);
  return Boolean(await poll(isServed, { timeoutMs: FAILURE_GRACE_MS, everyMs: 200 }));
}

export async function mustGet<T extends KubeObject>(
  { kube, namespace }: Connection,
  kind: Kind<T>,
  name: string,
) {
  const object = await kube.get(kind, { namespace, name });
  if (object) return object;
  throw new UserError(
    `${kind.kind} "${name}" does not exist in ${namespace}. See "kubectl get ${kind.plural} -n ${namespace}", or choose another namespace with -n.`,
  );
}

export async function listObjects<T extends KubeObject>(
  { kube, namespace }: Connection,
  kind: Kind<T>,
  flags: Partial<Values<typeof LISTING>> = {},
): Promise<Stored<T>[]> {
  return (await kube.list(kind, flags["all-namespaces"] ? {} : { namespace })).items;
}

/** Lists pods in every namespace where the tenant's pods can run. */
export async function listPods(connection: Connection, scope: Scope): Promise<FunctionPod[]> {
  const namespaces = await podNamespaces(connection);
  const lists = await Promise.all(
    namespaces.map((namespace) => connection.kube.list(Pods, { ...scope, namespace })),
  );
  return lists.flatMap(({ items }) => items);
}

export async function createObject<T extends KubeObject>({ kube }: Connection, kind: Kind<T>, object: T) {
  const created = await kube.create(kind, object).catch(ignoreStatus(409));
  if (!created) throw alreadyExists(kind, object);
  print(`${kind.kind} "${created.metadata.name}" created`);
  return created;
}

export function alreadyExists(kind: Kind, object: KubeObject): UserError {
  const { namespace, name } = refOf(object);
  return new UserError(
    `${kind.kind} "${name}" already exists in ${namespace}. Use "update" to change it, or choose another name.`,
  );
}

/** Runs a read-modify-write again if another writer changed the object in between. */
export function retryOnConflict<T>(attempt: () => Promise<T>): Promise<T> {
  return withRetry(attempt, { retryForMs: 10 * SECOND, isRetryable: (error) => hasStatus(error, 409) });
}

/** Reads, edits and writes an object, and returns it together with whether it changed. */
export async function editQuietly<T extends KubeObject>(
  connection: Connection,
  kind: Kind<T>,
  name: string,
  edit: (object: Stored<T>) => void,
): Promise<{ object: Stored<T>; isChanged: boolean }> {
  const attempt = async () => {
    const read = await mustGet(connection, kind, name);
    const edited = structuredClone(read);
    edit(edited);
    // The API server keeps the resourceVersion if a write changes nothing after defaults are applied.
    const object = await connection.kube.update(kind, edited);
    return { object, isChanged: object.metadata.resourceVersion !== read.metadata.resourceVersion };
  };
  return retryOnConflict(attempt);
}

/** Runs `editQuietly`, and prints whether the object changed. */
export async function editObject<T extends KubeObject>(
  connection: Connection,
  kind: Kind<T>,
  name: string,
  edit: (object: Stored<T>) => void,
): Promise<{ object: Stored<T>; isChanged: boolean }> {
  const result = await editQuietly(connection, kind, name, edit);
  print(`${kind.kind} "${name}" ${result.isChanged ? "updated" : "unchanged: there is nothing to change"}`);
  return result;
}

/** Waits until a saved object works, and throws if it does not. The default waits for the `Ready` condition. */
type Wait<T extends KubeObject> = (connection: Connection, saved: Stored<T>) => Promise<void>;

/** Runs a `create` command. It writes the object to the specs, or creates it and waits unless --nowait is set. */
export async function createAndWait<T extends SpecObject>(
  kind: Kind<T>,
  flags: Values<typeof SPEC & typeof NO_WAIT>,
  session: Session,
  { build, wait }: { build: (namespace: string) => T; wait?: Wait<T> },
): Promise<void> {
  const writer = await specWriterFor(flags, session);
  if (writer) return writer.add(kind, build(writer.namespace)).save();

  const connection = await session.connect();
  const object = build(connection.namespace);
  await requireTenant(connection);
  const created = await createObject(connection, kind, object);
  if (!flags.nowait) await (wait ? wait(connection, created) : requireReady(connection, kind, created));
}

/** Runs an `update` command. It edits the object in the cluster, and waits unless --nowait is set. */
export async function updateAndWait<T extends SpecObject>(
  kind: Kind<T>,
  flags: Values<typeof NAME & typeof NO_WAIT>,
  session: Session,
  { edit, wait }: { edit: (object: Stored<T>) => void; wait?: Wait<T> },
): Promise<void> {
  const connection = await session.connect();
  const { object: updated } = await editObject(connection, kind, flags.name, edit);
  if (!flags.nowait) await (wait ? wait(connection, updated) : requireReady(connection, kind, updated));
}

export function namesOf(objects: KubeObject[]): string {
  return objects.map((object) => refOf(object).name).join(", ");
}

/** Throws if an object that is about to be deleted still has `users`. */
export function requireUnused({ kind }: Kind, name: string, users: KubeObject[]): void {
  if (users.length === 0) return;
  throw new UserError(
    `${kind} "${name}" is used by ${namesOf(users)}. Delete or update those first, or pass --force.`,
  );
}

export async function deleteObject(
  connection: Connection,
  kind: Kind,
  flags: Values<typeof DELETION>,
): Promise<void> {
  const { kube, namespace } = connection;
  if (await kube.delete(kind, { namespace, name: flags.name })) print(`${kind.kind} "${flags.name}" deleted`);
  else if (!flags.ignorenotfound) await mustGet(connection, kind, flags.name);
}

/** What the commands for every kind have in common. */
import type { FunctionPod } from "../../api/function-pods.ts";
import { accountName } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { poll, SECOND } from "../../base/time.ts";
import { hasStatus, ignoreStatus, type Scope } from "../../kube/client.ts";
import { Pods, ServiceAccounts } from "../../kube/kinds.ts";
import { refOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import { list, pair, repeated, required, text, toggle, type Values } from "../framework/flags.ts";
import { podNamespaces } from "../client/discovery.ts";
import { type LISTING } from "../output/printers.ts";
import type { Connection, Session } from "../framework/context.ts";
import { print } from "../output/terminal.ts";
import { SETTLING_MS } from "./wait.ts";

export const NAME = { name: required(text("its name")) };
export const DELETION = { ...NAME, ignorenotfound: toggle("succeed even if it does not exist") };
export const NO_WAIT = { nowait: toggle("return at once, without waiting to hear whether it works") };

export const SPECDIR = { specdir: text("the spec directory (default specs)") };
export const TO_SPEC = { spec: toggle("write to the spec directory, not to the cluster"), ...SPECDIR };
export const SPEC = { ...TO_SPEC, dry: toggle("print the spec, and write nothing") };

export const METADATA = {
  labels: list(pair("=", "labels to set")),
  annotation: repeated(pair("=", "an annotation to set")),
};

/** With --spec or --dry, what a command writes to instead of the cluster. */
export async function draftFor(flags: Partial<Values<typeof SPEC>>, session: Session) {
  if (!flags.spec && !flags.dry) return undefined;
  return (await import("../spec/writer.ts")).Draft.open(flags, session.givenNamespace);
}

/** Sets the fields whose flags were given, and leaves the others. */
export function assignGiven<T extends object>(target: T, values: Partial<T>): T {
  return Object.assign(
    target,
    Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined)),
  );
}

export function applyMetadata(
  object: KubeObject,
  { labels, annotation }: Partial<Values<typeof METADATA>>,
): void {
  const metadata = (object.metadata ??= {});
  if (labels) metadata.labels = { ...metadata.labels, ...Object.fromEntries(labels) };
  if (annotation) metadata.annotations = { ...metadata.annotations, ...Object.fromEntries(annotation) };
}

/** No controller would answer for an object in any other namespace, so we say it before creating one. */
export async function requireTenant(connection: Connection): Promise<void> {
  if (!(await isTenant(connection))) throw new UserError(noTenant(connection.namespace));
}

export function noTenant(namespace: string): string {
  return `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}", or choose a tenant with -n.`;
}

export async function isTenant({ kube, namespace }: Connection): Promise<boolean> {
  // Every tenant has this account, and its own members may read it, which they may not do with FissionTenants.
  const isServed = () =>
    kube
      .get(ServiceAccounts, { namespace, name: accountName("fetcher") })
      .catch((error: unknown) => ignoreStatus(403)(error) ?? true);
  return Boolean(await poll(isServed, { timeoutMs: SETTLING_MS, everyMs: 200 }));
}

export async function mustGet<T extends KubeObject>(
  { kube, namespace }: Connection,
  kind: Kind<T>,
  name: string,
) {
  const object = await kube.get(kind, { namespace, name });
  if (object) return object;
  throw new UserError(
    `${kind.kind} "${name}" does not exist in ${namespace}. See "kubectl get ${kind.plural} -A".`,
  );
}

export async function listObjects<T extends KubeObject>(
  { kube, namespace }: Connection,
  kind: Kind<T>,
  flags: Partial<Values<typeof LISTING>> = {},
): Promise<Stored<T>[]> {
  return (await kube.list(kind, flags["all-namespaces"] ? {} : { namespace })).items;
}

/** Wherever the tenant's pods run. */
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

/** Reads, edits and writes, again if someone else wrote in between. It says whether that changed anything. */
export async function editObject<T extends KubeObject>(
  connection: Connection,
  kind: Kind<T>,
  name: string,
  edit: (object: Stored<T>) => void,
): Promise<{ object: Stored<T>; isChanged: boolean }> {
  const attempt = async () => {
    const read = await mustGet(connection, kind, name);
    const edited = structuredClone(read);
    edit(edited);
    // The API server keeps the version of an object that a write leaves as it was, its defaults included.
    const object = await connection.kube.update(kind, edited);
    return { object, isChanged: object.metadata.resourceVersion !== read.metadata.resourceVersion };
  };
  const result = await withRetry(attempt, {
    retryForMs: 10 * SECOND,
    isRetryable: (error) => hasStatus(error, 409),
  });
  print(`${kind.kind} "${name}" ${result.isChanged ? "updated" : "unchanged: there is nothing to change"}`);
  return result;
}

export async function updateObject<T extends KubeObject>(
  connection: Connection,
  kind: Kind<T>,
  name: string,
  edit: (object: Stored<T>) => void,
): Promise<Stored<T>> {
  return (await editObject(connection, kind, name, edit)).object;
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

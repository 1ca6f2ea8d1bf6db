/** Checks what one function depends on, with the same rules that the executor and the propagator use. */

import { executorTypeOf, packageNameOf } from "../../../api/defaults.ts";
import { referencesOf } from "../../../api/function-references.ts";
import { parseQualifiedName } from "../../../api/function-target.ts";
import * as kinds from "../../../api/kinds.ts";
import { transformPackage } from "../../../api/packages.ts";
import {
  resolveEnvironment,
  resolvePackage,
  resolveVersions,
  validateSpec,
} from "../../../executor/function/resolve.ts";
import { Cache } from "../../../kube/cache.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { currentCondition, type HasConditions } from "../../../kube/conditions.ts";
import { ConfigMaps, Secrets } from "../../../kube/kinds.ts";
import {
  keyOf,
  namespaceOf,
  type Kind,
  type KubeObject,
  type Ref,
  type Stored,
} from "../../../kube/objects.ts";
import { CLASH, isReceiving } from "../../../propagation/link-messages.ts";
import { SHARED_KINDS } from "../../../propagation/shared-kinds.ts";
import type { Connection } from "../../framework/context.ts";
import { LinkInspector } from "../sharing/link-inspector.ts";
import {
  broken,
  resultOf,
  notice,
  ok,
  readinessOf,
  isBlocking,
  unchecked,
  type CheckList,
  type CheckResult,
} from "./checks.ts";
import { listObjects } from "../../resources/crud.ts";
import { listTriggers } from "../../versions/triggers.ts";

type Fn = Stored<kinds.Fn>;

/** Reads the namespace once, and returns a function that gives the checks for any Function in it. */
export async function functionChecks(connection: Connection): Promise<(fn: Fn) => CheckList> {
  const snapshot = await readNamespace(connection);
  return (fn) => {
    const executor = executorTypeOf(fn);
    const aliases = snapshot.aliases.filter(({ spec }) => spec.functionName === fn.metadata.name);
    return {
      ...(executor !== "container" && {
        environment: () => checkEnvironment(fn, snapshot),
        package: () => checkPackage(fn, snapshot),
      }),
      ...(executor === "poolmgr" && { pool: () => checkPool(fn, snapshot) }),
      ...(aliases.length > 0 && { aliases: () => checkAliases(aliases) }),
      route: () => checkRoutes(fn, snapshot),
      secrets: () => checkSecrets(fn, snapshot),
      function: () => checkFunction(fn),
    };
  };
}

type NamespaceSnapshot = Awaited<ReturnType<typeof readNamespace>>;

async function readNamespace(connection: Connection) {
  const { kube, namespace } = connection;
  const lookup = <T extends KubeObject>(list: { items: Stored<T>[] } | undefined) => {
    const cache = new Cache<T>();
    for (const object of list?.items ?? []) cache.applyWatchEvent(object, false);
    return { get: (ref: Ref) => cache.get(ref), isSynced: () => list !== undefined };
  };
  const names = (kind: Kind) => kube.list(kind, { namespace, metadataOnly: true }).catch(ignoreStatus(403));
  return {
    environments: lookup(await kube.list(kinds.Environments, { namespace })),
    packages: lookup(await kube.list(kinds.Packages, { namespace }, { transform: transformPackage })),
    secrets: lookup(await names(Secrets)),
    configMaps: lookup(await names(ConfigMaps)),
    triggers: await listTriggers(connection),
    aliases: (await listObjects(connection, kinds.FunctionAliases).catch(ignoreStatus(403, 404))) ?? [],
    inspectors: (
      await Promise.all(SHARED_KINDS.map((kind) => LinkInspector.of(kube, kind, namespace)))
    ).flatMap((each) => each ?? []),
  };
}

/**
 * Reports a ready Function as unchecked until its code has been loaded, because only a load tests the code.
 */
function checkFunction(fn: Fn): CheckResult {
  const found = readinessOf(kinds.Functions, fn);
  const isUntried = found.state === "ok" && currentCondition(fn, "Loaded")?.status === "Unknown";
  return isUntried ? unchecked(found.message) : found;
}

function checkEnvironment(fn: Fn, snapshot: NamespaceSnapshot): CheckResult {
  const invalid = validateSpec(fn);
  if (invalid) return resultOf(invalid);
  const env = resolveEnvironment(fn, snapshot);
  return env.ok ? ok(`Environment "${env.value.metadata.name}" exists.`) : resultOf(env.condition);
}

function checkPackage(fn: Fn, snapshot: NamespaceSnapshot): CheckResult {
  const pkg = resolvePackage(fn, snapshot);
  return pkg.ok ? ok(`Package "${packageNameOf(fn)}" has its code.`) : resultOf(pkg.condition);
}

function checkPool(fn: Fn, snapshot: NamespaceSnapshot): CheckResult {
  const env = resolveEnvironment(fn, snapshot);
  if (!env.ok) return resultOf(env.condition);
  // This happens during a takeover's migration window. The Function's own condition then covers the pool.
  if (!env.value.status) return unchecked(`Environment "${env.value.metadata.name}" has no status.`);
  return readinessOf(kinds.Environments, env.value);
}

function checkAliases(aliases: Stored<kinds.FunctionAlias>[]): CheckResult {
  const results = aliases.map((alias) => readinessOf(kinds.FunctionAliases, alias));
  return results.find(isBlocking) ?? ok("Each of its aliases is ready.");
}

function checkRoutes(fn: Fn, { triggers }: NamespaceSnapshot): CheckResult {
  const { name } = fn.metadata;
  const own = triggers.filter(({ targets }) => targets.some((each) => parseQualifiedName(each).fn === name));
  const callers = own.map(({ kind, object }) => readinessOf(kind, object));
  if (callers.length === 0) {
    const fix = `clad route create -n ${namespaceOf(fn)} --function ${name} --url /PATH`;
    return notice(`No route or trigger calls it. To give it a route, run "${fix}".`);
  }
  return (
    callers.find(isBlocking) ??
    own.flatMap(({ object }) => notExposed(object))[0] ??
    ok("Each route and trigger that calls it is ready.")
  );
}

/** Reports a route that is not exposed. It is only a notice, because the router still serves the route. */
function notExposed(route: Stored<HasConditions>): CheckResult[] {
  const exposed = currentCondition(route, "Exposed");
  if (exposed?.status !== "False") return [];
  return [notice(`HTTPTrigger "${route.metadata.name}" is served, but not exposed. ${exposed.message}`)];
}

async function checkSecrets(
  fn: Fn,
  { secrets, configMaps, inspectors }: NamespaceSnapshot,
): Promise<CheckResult> {
  const namespace = namespaceOf(fn);
  const [ownSecrets, ownConfigMaps] = [referencesOf(fn, "Secret"), referencesOf(fn, "ConfigMap")];
  if (ownSecrets.length + ownConfigMaps.length === 0) return ok("The function uses no Secret or ConfigMap.");
  if (ownSecrets.length > 0 && !secrets.isSynced())
    return unchecked("You may not list Secrets in this namespace.");

  for (const found of [
    resolveVersions("Secret", namespace, ownSecrets, secrets),
    resolveVersions("ConfigMap", namespace, ownConfigMaps, configMaps),
  ])
    if (!found.ok) return resultOf(found.condition);

  for (const inspector of inspectors) {
    const named = referencesOf(fn, inspector.kind.name).map(({ name }) => keyOf({ namespace, name }));
    for (const pair of inspector.pairs().filter(({ target }) => named.includes(keyOf(target)))) {
      const link = await inspector.report(pair);
      // These are no problem: a source can be shared with an object that has not accepted it.
      if (isReceiving(link.state) || ["NotAccepted", CLASH].includes(link.state)) continue;
      const message = `${inspector.kind.name} "${pair.target.name}" comes from ${link.source || "another namespace"}. ${link.message}`;
      return link.state === "Unknown" ? unchecked(message) : broken(message);
    }
  }
  return ok("The function's Secrets and ConfigMaps exist.");
}

/** The FunctionAlias controller. It writes the versions that routers use for each alias into its status. */

import { functionNotFound } from "../../api/conditions.ts";
import { qualifiedName } from "../../api/function-target.ts";
import { FunctionAliases, type FunctionAlias } from "../../api/kinds.ts";
import { functionRefOfVersion } from "../../api/versions/target-cache.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { ready, timestamp } from "../../kube/conditions.ts";
import { Controller, watch, type ControllerDeps } from "../../kube/controller.ts";
import { keyOf, namespaceOf, refOf } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { historyOf, metadataPatch } from "./metadata.ts";
import { currentTargets, describeTargets, envDriftCondition, MAX_HISTORY, resolveAlias } from "./resolve.ts";

export function aliasController(
  deps: ControllerDeps & { caches: ExecutorCaches },
): Controller<FunctionAlias> {
  const { kube, caches } = deps;
  const functionOf = (alias: FunctionAlias) => ({
    namespace: namespaceOf(alias),
    name: alias.spec.functionName,
  });
  const aliasesOf = caches.aliases.index((alias) => [keyOf(functionOf(alias))]);
  const versionsOf = caches.versions.index((version) => [keyOf(functionRefOfVersion(version))]);
  return new Controller(deps, {
    name: "alias",
    for: caches.aliases,
    dependsOn: [caches.functions, caches.versions, caches.environments],
    namespaceWatches: [caches.tenants],
    watches: [
      watch(caches.functions, ({ object }) => aliasesOf(keyOf(refOf(object))).map(refOf)),
      watch(caches.versions, ({ object }) => aliasesOf(keyOf(functionRefOfVersion(object))).map(refOf)),
      watch(caches.environments, ({ object }) => caches.aliases.inNamespace(namespaceOf(object)).map(refOf)),
    ],
    async reconcile({ ref, object: alias, signal }) {
      if (!alias || !caches.tenants.hasRoleBindings(ref.namespace)) return undefined;
      const fn = caches.functions.get(functionOf(alias));
      const metadata = metadataPatch(alias, fn);
      if (metadata)
        return void (await kube
          .patch(FunctionAliases, ref, { metadata }, { signal })
          .catch(ignoreStatus(404)));
      const versions = versionsOf(keyOf(functionOf(alias))).filter(({ metadata }) =>
        caches.targets.get({ ...ref, name: qualifiedName(alias.spec.functionName, metadata.name) }),
      );
      const resolution = resolveAlias(alias, versions);
      if (!resolution.ok) {
        const { condition } = resolution;
        return {
          conditions: { Resolved: condition, Ready: fn ? condition : functionNotFound(functionOf(alias)) },
        };
      }
      const [from, to] = [currentTargets(alias), resolution.value];
      const named = (name: string) => versions.find(({ metadata }) => metadata.name === name);
      const history = historyOf(alias);
      if (from && from.version !== to.version)
        history.push({
          version: from.version,
          packageDigest: named(from.version)?.spec.packageDigest,
          switchedAt: timestamp(new Date()),
        });
      const version = named(to.version);
      const env = caches.environments.get({ ...ref, name: version?.spec.snapshot.environment.name ?? "" });
      const removed = (alias.status?.resolvedSecondaryVersion ? null : undefined) as undefined;
      const message = `Requests go to ${describeTargets(to)}.`;
      return {
        conditions: {
          Resolved: ready("Resolved", message),
          Ready: ready("Available", message),
          EnvDrift: version && envDriftCondition(version, env),
        },
        fields: {
          resolvedVersion: to.version,
          resolvedSecondaryVersion: to.secondaryVersion ?? removed,
          resolvedWeight: to.weight ?? removed,
          history: history.slice(-MAX_HISTORY),
        },
      };
    },
  });
}

/** The `clad function` commands that only read. */

import {
  executorTypeOf,
  hasContent,
  limitsOf,
  packageNameOf,
  requestsPerPodOf,
  sharesPods,
  targetsOf,
} from "../../../api/defaults.ts";
import { FUNCTION_SELECTOR, type FunctionPod } from "../../../api/function-pods.ts";
import { parseQualifiedName } from "../../../api/function-target.ts";
import {
  Environments,
  Functions,
  HttpTriggers,
  Packages,
  type Environment,
  type Fn,
} from "../../../api/kinds.ts";
import { builtInRuntimeOf } from "../../../api/runtimes.ts";
import { UserError } from "../../../base/errors.ts";
import { SECOND } from "../../../base/time.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { namespaceOf, type Stored } from "../../../kube/objects.ts";
import {
  listAction,
  POD_LISTING,
  podTable,
  printPods,
  showAction,
} from "../../resources/generic-commands.ts";
import type { Connection } from "../../framework/context.ts";
import { action, type Action, type Flags } from "../../framework/flags.ts";
import { NAME } from "../../resources/common-flags.ts";
import { listObjects, listPods, mustGet } from "../../resources/crud.ts";
import { conditionTable, fieldTable, printObjects, type Listing } from "../../output/printers.ts";
import { print } from "../../output/terminal.ts";
import { download } from "../../client/storage.ts";
import { PACKAGES } from "../package/index.ts";
import { ROUTES } from "../route.ts";
import {
  aliasesOf,
  mustGetVersion,
  select,
  SELECTOR,
  sharesOf,
  type Selector,
} from "../../versions/lookup.ts";
import { runsFunction } from "../../../api/versions/pods.ts";
import { ALIASES, provisionedPodsOf } from "../alias.ts";
import { versionFields } from "./versions.ts";
import { namesIn } from "./variable-flags.ts";
import { withWorkers } from "../../../api/workers.ts";

const joined = (references: Fn["spec"]["secrets"]) => references?.map(({ name }) => name).join(",");

const withMountPaths = (references: Fn["spec"]["secrets"]) =>
  references?.map(({ name, mountPath }) => (mountPath ? `${name} (at ${mountPath})` : name)).join(",");

/** Returns the minimum and maximum number of pods, as a range. */
function scaleOf(fn: Fn): string {
  const { MinScale = 0, MaxScale = 0 } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const { retainPods, maxPods } = limitsOf(fn);
  return executorTypeOf(fn) === "poolmgr" ? `${retainPods}-${maxPods}` : `${MinScale}-${MaxScale}`;
}

/** Returns the limit in effect on the function's new pods, or `undefined` if there is none or it is not known. */
function requestsPerPodIn(fn: Stored<Fn>, environments: Stored<Environment>[]): number | undefined {
  const limits = limitsOf(fn);
  const env = environments.find(
    (each) => namespaceOf(each) === namespaceOf(fn) && each.metadata.name === fn.spec.environment.name,
  );
  if (limits.executor !== "poolmgr" || (env && sharesPods(env) && !limits.onceOnly)) return undefined;
  return env ? requestsPerPodOf(limits, builtInRuntimeOf(env) !== undefined) : limits.requestsPerPod;
}

/** Lists the Environments. A user who may read only Functions gets none, and still sees the rest of the output. */
async function listEnvironments(connection: Connection, flags = {}): Promise<Stored<Environment>[]> {
  return (await listObjects(connection, Environments, flags).catch(ignoreStatus(403))) ?? [];
}

const listingWith = (environments: Stored<Environment>[]): Listing<Fn> => ({
  kind: Functions,
  columns: {
    ENV: ({ spec }) => spec.environment.name,
    EXECUTOR: executorTypeOf,
    SECRETS: ({ spec }) => joined(spec.secrets),
    CONFIGMAPS: ({ spec }) => joined(spec.configmaps),
  },
  wide: {
    PACKAGE: packageNameOf,
    CONCURRENCY: (fn) => limitsOf(fn).maxPods,
    "REQUESTS/POD": (fn) => requestsPerPodIn(fn, environments),
    TIMEOUT: (fn) => `${limitsOf(fn).requestTimeoutMs / SECOND}s`,
    PODS: scaleOf,
  },
});

/** Returns a command that prints Functions. For `-o wide` it reads the Environments first, because they set a default. */
function functionTable(actionFor: (listing: Listing<Fn>) => Action<Flags>): Action<Flags> {
  return {
    ...actionFor(listingWith([])),
    async run(flags, session) {
      const environments =
        flags.output === "wide" ? await listEnvironments(await session.connect(), flags) : [];
      await actionFor(listingWith(environments)).run(flags, session);
    },
  };
}

export const list = functionTable((listing) =>
  listAction(listing, "list functions, with the reason for each that is not ready"),
);

export const getmeta = functionTable((listing) => showAction("getmeta", "show one function", listing));

export const pods = action({
  names: ["pods", "pod", "po"],
  summary: "list a function's pods, with the version that each runs",
  flags: { ...POD_LISTING, ...SELECTOR },
  async run(flags, session) {
    const connection = await session.connect();
    const fn = await mustGet(connection, Functions, flags.name);
    const selection = await select(connection, fn, flags);
    const isShown = (pod: FunctionPod) => selection?.hasPod(pod) ?? runsFunction(pod, flags.name);
    await printPods(connection, flags, isShown, fn);
  },
});

/** Returns the live Function and the version that the flags select. For a split alias, that is its primary version. */
async function getSelected(connection: Connection, flags: Selector & { name: string }) {
  const live = await mustGet(connection, Functions, flags.name);
  const selection = await select(connection, live, flags);
  const [name] = selection?.versions ?? [];
  if (selection && !name)
    throw new UserError(
      `Alias "${flags.alias}" has no version yet. See "clad alias get --name ${flags.alias}".`,
    );
  const version = name ? await mustGetVersion(connection, flags.name, name) : undefined;
  return { live, selection, version, fn: version ? { ...live, spec: version.spec.snapshot } : live };
}

export const get = action({
  names: ["get"],
  summary: "print a function's source code, or its deployment archive if it has no source",
  flags: { ...NAME, ...SELECTOR },
  async run(flags, session) {
    const connection = await session.connect();
    const { name } = flags;
    const { fn } = await getSelected(connection, flags);
    const pkg = packageNameOf(fn) ? await mustGet(connection, Packages, packageNameOf(fn)) : undefined;
    const archive = [pkg?.spec.source, pkg?.spec.deployment].find(hasContent);
    if (!archive)
      throw new UserError(
        `Function "${name}" has no code in a package. See "clad fn describe --name ${name}".`,
      );
    await download(connection, archive);
  },
});

export const describe = action({
  names: ["describe"],
  summary: "show a function with its conditions, build, routes and pods",
  flags: { ...NAME, ...SELECTOR },
  async run(flags, session) {
    const connection = await session.connect();
    const [{ kube, namespace }, { name }] = [connection, flags];
    const { live, selection, version, fn } = await getSelected(connection, flags);
    const { spec } = fn;
    const [pkg, triggers, allPods, environments, allAliases = []] = await Promise.all([
      packageNameOf(fn) ? kube.get(Packages, { namespace, name: packageNameOf(fn) }) : undefined,
      listObjects(connection, HttpTriggers),
      listPods(connection, { labelSelector: FUNCTION_SELECTOR }),
      listEnvironments(connection),
      aliasesOf(connection, name).catch(ignoreStatus(403, 404)),
    ]);
    print(
      fieldTable({
        Name: name,
        Namespace: namespace,
        ...(version ? versionFields(version) : { Version: live.status?.version }),
        Executor: executorTypeOf(fn),
        Environment: spec.environment.name,
        Image: spec.podspec?.containers?.[0]?.image,
        "Entry point": spec.package.functionName,
        Pods: scaleOf(fn),
        "Provisioned pods": version ? undefined : provisionedPodsOf(live),
        "Requests per pod": requestsPerPodIn(fn, environments),
        Timeout: `${limitsOf(fn).requestTimeoutMs / SECOND}s`,
        Variables: namesIn(spec).join(", "),
        Secrets: withMountPaths(spec.secrets),
        ConfigMaps: withMountPaths(spec.configmaps),
      }),
    );
    if (!version) print(`\n${conditionTable(fn)}`);

    if (pkg) {
      print("\nPackage:");
      await printObjects(PACKAGES, [pkg], {});
      if (pkg.status?.buildstatus === "failed")
        print(`See "clad pkg info -n ${namespace} --name ${pkg.metadata.name}".`);
    }
    const shown = version?.metadata.name;
    const aliases = allAliases.filter(
      (alias) => !shown || sharesOf(alias).some((each) => each.version === shown),
    );
    if (aliases.length > 0) {
      print("\nAliases:");
      await printObjects(ALIASES, aliases, {});
    }
    const reachesVersion = ({ name: target }: { name: string }) => {
      const { version: pinned, alias } = parseQualifiedName(target);
      return alias
        ? aliases.some(({ metadata }) => metadata.name === alias)
        : (pinned ?? live.status?.version) === shown;
    };
    const routes = triggers.filter((route) =>
      targetsOf(route).some(
        (target) => parseQualifiedName(target.name).fn === name && (!shown || reachesVersion(target)),
      ),
    );
    print(`\nRoutes:${routes.length > 0 ? "" : " none"}`);
    if (routes.length > 0) await printObjects(ROUTES, routes, {});
    const pods = withWorkers(allPods).filter((pod) => selection?.hasPod(pod) ?? runsFunction(pod, name));
    print(`\nPods:${pods.length > 0 ? `\n${podTable(pods, false, live)}` : " none"}`);
  },
});

const TOOLS: Listing<Fn> = {
  kind: Functions,
  columns: {
    TOOL: (fn) => fn.spec.tool?.toolName || `${namespaceOf(fn)}-${fn.metadata.name}`,
    DESCRIPTION: ({ spec }) => spec.tool?.description,
  },
};

export const tools = listAction(TOOLS, "list the functions that are offered as MCP tools", {
  name: "tools",
  filter: ({ spec }) => Boolean(spec.tool),
});

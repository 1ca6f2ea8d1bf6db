import { randomUUID } from "node:crypto";
import { executorTypeOf, limitsOf, packageNameOf } from "../../api/defaults.ts";
import { Functions, HttpTriggers, Packages, type Fn, type Package } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";

import { UserError } from "../../base/errors.ts";
import { MINUTE } from "../../base/time.ts";
import { SECOND } from "../../base/time.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { podsAction, showAction } from "../support/actions.ts";
import { codeFrom } from "../support/code.ts";
import { action, toggle, type Group } from "../support/flags.ts";
import {
  alreadyExists,
  assignGiven,
  awaitVerdict,
  createObject,
  deleteObject,
  DELETION,
  listObjects,
  mustGet,
  notReady,
  requireReady,
  requireTenant,
  updateObject,
} from "../support/objects.ts";
import { LISTING, printObjects, type Listing } from "../support/output.ts";
import { checkedName, type Connection } from "../support/session.ts";
import { log } from "./function-log.ts";
import { applySettings, SETTINGS, type Settings } from "./function-settings.ts";
import { test } from "./function-test.ts";
import { newRoute, PATH, requireAdmitted } from "./route.ts";

const FUNCTIONS: Listing<Fn> = {
  kind: Functions,
  columns: {
    ENV: ({ spec }) => spec.environment.name,
    EXECUTOR: executorTypeOf,
    SECRETS: ({ spec }) => spec.secrets?.map(({ name }) => name).join(","),
    CONFIGMAPS: ({ spec }) => spec.configmaps?.map(({ name }) => name).join(","),
  },
  wide: {
    PACKAGE: packageNameOf,
    CONCURRENCY: (fn) => limitsOf(fn).maxPods,
    "REQUESTS/POD": (fn) => limitsOf(fn).requestsPerPod,
    TIMEOUT: (fn) => `${limitsOf(fn).requestTimeoutMs / SECOND}s`,
  },
};

function newFunction(namespace: string, flags: Settings): Fn {
  const fn: Fn = {
    metadata: { name: checkedName(flags.name, "name"), namespace },
    spec: {
      environment: { namespace },
      package: {},
      InvokeStrategy: {
        StrategyType: "execution",
        ExecutionStrategy: { ExecutorType: "poolmgr", SpecializationTimeout: 120 },
      },
      functionTimeout: 60,
      idletimeout: 120,
      concurrency: 500,
      requestsPerPod: 1,
    },
  };
  applySettings(fn, flags);
  return fn;
}

function createPackage(connection: Connection, fn: Fn, spec: Omit<Package["spec"], "environment">) {
  const metadata = {
    name: `${refOf(fn).name.slice(0, 26)}-${randomUUID()}`,
    namespace: connection.namespace,
  };
  return createObject(connection, Packages, {
    metadata,
    spec: { environment: fn.spec.environment, ...spec },
  });
}

function pointAt(fn: Fn, { metadata: { namespace, name, resourceVersion } }: Stored<Package>): void {
  fn.spec.package.packageref = { namespace, name, resourceversion: resourceVersion };
}

async function existingPackage({ kube, namespace }: Connection, name: string): Promise<Stored<Package>> {
  const pkg = await kube.get(Packages, { namespace, name });
  if (pkg) return pkg;
  throw new UserError(
    `Package "${name}" does not exist in ${namespace}. See "kubectl get packages -n ${namespace}", or pass --code.`,
  );
}

async function packageForNew(connection: Connection, fn: Fn, flags: Settings): Promise<Stored<Package>> {
  if (flags.pkgname) {
    if (flags.code ?? flags.deployarchive ?? flags.sourcearchive)
      throw new UserError("Give --pkgname or code, not both.");
    return existingPackage(connection, flags.pkgname);
  }
  if (!flags.env) throw new UserError('Give --env. "clad env list" shows the environments.');
  const code = await codeFrom(flags, connection);
  if (!code)
    throw new UserError(
      "Give the code with --code, --deployarchive or --src, or name a package with --pkgname.",
    );
  return createPackage(connection, fn, { ...code, buildcmd: flags.buildcmd });
}

/** Waits for the Package's status, and for its build if it has a source. */
async function requireBuilt(connection: Connection, pkg: Stored<Package>): Promise<void> {
  if (!pkg.spec.source) return void (await awaitVerdict(connection, Packages, pkg));
  const verdict = await awaitVerdict(connection, Packages, pkg, {
    type: "BuildSucceeded",
    patienceMs: 35 * MINUTE,
  });
  if (verdict?.status !== "True") throw notReady(Packages, pkg, verdict);
}

const create = action({
  names: ["create"],
  summary: "create a function, and with --url or --prefix a route to it",
  flags: { ...SETTINGS, ...PATH },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const fn = newFunction(namespace, flags);
    const { url, prefix, method } = flags;
    const route =
      (url ?? prefix) ? newRoute(namespace, { url, prefix, method, function: [flags.name] }) : undefined;

    // Whatever would be refused is refused before anything has been created.
    await requireTenant(connection);
    if (await kube.get(Functions, refOf(fn))) throw alreadyExists(Functions, fn);
    await Promise.all([
      kube.create(Functions, fn, { dryRun: "All" }),
      route && kube.create(HttpTriggers, route, { dryRun: "All" }),
    ]);

    const pkg = await packageForNew(connection, fn, flags);
    fn.spec.environment.name ??= pkg.spec.environment.name;
    pointAt(fn, pkg);
    const created = await createObject(connection, Functions, fn);
    const trigger = route && (await createObject(connection, HttpTriggers, route));
    if (flags.nowait) return;
    if (trigger) await requireAdmitted(connection, trigger);
    await requireBuilt(connection, pkg);
    await requireReady(connection, Functions, created);
  },
});

/** The Package that the Function should run after the update, if the flags change anything about it. */
async function packageForUpdate(
  connection: Connection,
  fn: Stored<Fn>,
  flags: Settings & { force?: boolean },
) {
  const { kube, namespace } = connection;
  const name = flags.pkgname ?? packageNameOf(fn);
  if (flags.oci) {
    throw new UserError(
      "This release does not run OCI packages, so the function has been left as it is. Pass --code or --deployarchive.",
    );
  }
  const code = await codeFrom(flags, connection);
  if (!code && !flags.buildcmd) return flags.pkgname ? existingPackage(connection, name) : undefined;
  if (!name || !(await kube.get(Packages, { namespace, name })))
    return createPackage(connection, fn, { ...code, buildcmd: flags.buildcmd });

  const sharing = (await listObjects(connection, Functions))
    .filter((other) => packageNameOf(other) === name && other.metadata.name !== fn.metadata.name)
    .map(({ metadata }) => metadata.name);
  if (sharing.length > 0 && !flags.force) {
    throw new UserError(
      `Package "${name}" is also the code of ${sharing.join(", ")}. Pass --force to change it for all of them.`,
    );
  }
  return updateObject(connection, Packages, name, ({ spec }) => {
    // With a source alone, the present code goes on serving until that has been built.
    Object.assign(spec, code, code && { deployment: code.deployment ?? spec.deployment });
    assignGiven(spec, { buildcmd: flags.buildcmd, environment: fn.spec.environment });
  });
}

const update = action({
  names: ["update"],
  summary: "change a function; its pods are replaced without a failed request",
  flags: { ...SETTINGS, force: toggle("change the package even if other functions use it", "f") },
  async run(flags, session) {
    const connection = await session.connect();
    const wanted = await mustGet(connection, Functions, flags.name);
    applySettings(wanted, flags);
    // The Package is written first, so anything that would refuse the Function has to be known before that.
    await connection.kube.update(Functions, wanted, { dryRun: "All" }).catch(ignoreStatus(409));
    const pkg = await packageForUpdate(connection, wanted, flags);
    // Once the Package has its status, what the executor says of the Function is about the new code.
    if (pkg && !flags.nowait) await requireBuilt(connection, pkg);

    const updated = await updateObject(connection, Functions, flags.name, (fn) => {
      applySettings(fn, flags);
      if (pkg) pointAt(fn, pkg);
    });
    if (!flags.nowait) await requireReady(connection, Functions, updated);
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete a function; its package and routes stay",
  flags: DELETION,
  run: async (flags, session) => deleteObject(await session.connect(), Functions, flags),
});

const list = action({
  names: ["list"],
  summary: "list functions, and say why any is not ready",
  flags: LISTING,
  async run(flags, session) {
    await printObjects(FUNCTIONS, await listObjects(await session.connect(), Functions, flags), flags);
  },
});

const getmeta = showAction("getmeta", "show one function", FUNCTIONS);

const pods = podsAction("list a function's pods", Functions, Label.functionName);

export const functionCommands: Group = {
  names: ["function", "fn"],
  summary: "deploy, call and inspect functions",
  namespaceAliases: ["fnNamespace", "fns"],
  actions: [create, update, remove, list, getmeta, test, log, pods],
};

/** The `clad canary` commands, which move a route's traffic from one function or version to another in steps. */

import { aliasRefusal } from "../../api/canary-alias.ts";
import {
  CanaryConfigs,
  FunctionAliases,
  FunctionVersions,
  HttpTriggers,
  type CanaryConfig,
} from "../../api/kinds.ts";
import {
  aliasOfOtherFunction,
  aliasNotFound,
  invalidPin,
  versionNotFound,
} from "../../api/pin-conditions.ts";
import { parseDuration } from "../../base/duration.ts";
import { UserError } from "../../base/errors.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { action, integer, required, text, type Group, type Values } from "../framework/flags.ts";
import { assignGiven, NAME, NO_WAIT } from "../resources/common-flags.ts";
import { createObject, requireTenant, updateAndWait } from "../resources/crud.ts";
import { type Listing } from "../output/printers.ts";
import type { Connection } from "../framework/context.ts";
import { warnOnce } from "../output/terminal.ts";
import { waitForCondition, notReady } from "../resources/wait.ts";
import { fullVersionName } from "../versions/lookup.ts";
import { standardActions } from "../resources/generic-commands.ts";

const ROLLOUT_FLAGS = {
  "increment-step": integer("the percentage of traffic to move in each step (default 20)", "step"),
  // Fission spells the alias "internal".
  "increment-interval": text("the time between steps (default 2m)", "interval", "internal"),
  "failure-threshold": integer(
    "the percentage of failed calls above which the canary is rolled back (default 10)",
    "threshold",
  ),
  ...NO_WAIT,
};

const DEFAULTS = { weightincrement: 20, duration: "2m", failurethreshold: 10, failureType: "status-code" };

const CANARIES: Listing<CanaryConfig> = {
  kind: CanaryConfigs,
  columns: {
    ROUTE: ({ spec }) => spec.trigger,
    FROM: ({ spec }) => spec.oldfunction,
    TO: ({ spec }) => spec.newfunction,
    STEP: ({ spec }) => `${spec.weightincrement ?? 0}% every ${spec.duration ?? "-"}`,
    THRESHOLD: ({ spec }) => `${spec.failurethreshold ?? 0}%`,
    // The API has only `pending` for a rollout that has not ended.
    STATUS: (canary) =>
      currentCondition(canary, "Progressing")?.status === "True" ? "running" : canary.status?.status,
  },
};

function rolloutSettings(flags: Values<typeof ROLLOUT_FLAGS>): Partial<CanaryConfig["spec"]> {
  const { "increment-step": weightincrement, "failure-threshold": failurethreshold } = flags;
  const duration = flags["increment-interval"];
  if (weightincrement === 0 || (weightincrement ?? 0) > 100)
    throw new UserError("Give an --increment-step from 1 to 100.");
  if ((failurethreshold ?? 0) > 100) throw new UserError("Give a --failure-threshold from 0 to 100.");
  if (duration !== undefined && !parseDuration(duration))
    throw new UserError("Give an --increment-interval such as 90s or 2m.");
  return { weightincrement, duration, failurethreshold };
}

/** Waits until the rollout has started. It does not wait for `Ready`, which is set only at the end. */
async function requireStarted(connection: Connection, canary: Stored<CanaryConfig>): Promise<void> {
  const condition = await waitForCondition(connection, CanaryConfigs, canary, { type: "Progressing" });
  const hasSucceeded =
    currentCondition(await connection.kube.get(CanaryConfigs, refOf(canary)), "Ready")?.status === "True";
  if (condition?.status === "True" || (condition && hasSucceeded)) return warnOnce(condition.message);
  throw notReady(CanaryConfigs, canary, condition);
}

/**
 * Returns the spec with full version names if the route has an alias. It throws if the rollout would fail at once,
 * because a failed canary would have to be deleted before the next try.
 */
async function checkedForAlias(
  { kube, namespace }: Connection,
  given: CanaryConfig["spec"],
): Promise<CanaryConfig["spec"]> {
  const route = await kube.get(HttpTriggers, { namespace, name: given.trigger });
  const { name = "", alias: aliasName } = route?.spec.functionref ?? {};
  if (!aliasName) return given;
  const fn = { namespace, name };
  const [oldfunction, newfunction] = [
    fullVersionName(name, given.oldfunction),
    fullVersionName(name, given.newfunction),
  ];
  if (oldfunction === newfunction)
    throw new UserError("Give different versions for --oldfunction and --newfunction.");
  for (const version of [oldfunction, newfunction]) {
    const invalid = invalidPin({ name, version });
    if (invalid) throw new UserError(`The route has an alias, so give two versions. ${invalid.message}`);
    if (!(await kube.get(FunctionVersions, { namespace, name: version })))
      throw new UserError(versionNotFound(fn, version).message);
  }
  const alias = await kube.get(FunctionAliases, { namespace, name: aliasName });
  if (!alias) throw new UserError(aliasNotFound(fn, aliasName).message);
  if (alias.spec.functionName !== name)
    throw new UserError(aliasOfOtherFunction(fn, aliasName, alias.spec.functionName).message);
  if (alias.spec.version === newfunction)
    throw new UserError(
      `FunctionAlias "${aliasName}" is already on ${newfunction}. Give another --newfunction.`,
    );
  const spec = { ...given, oldfunction, newfunction };
  const refusal = aliasRefusal(spec, alias);
  if (refusal) throw new UserError(refusal);
  return spec;
}

const create = action({
  names: ["create"],
  summary: "move a route's traffic to a new function or version in steps",
  flags: {
    ...NAME,
    httptrigger: required(
      text("the name of the route, which must have an alias, or a weight for both functions"),
    ),
    newfunction: required(text("the function, or with an alias the version, that gains traffic", "newfn")),
    oldfunction: required(text("the function, or with an alias the version, that loses traffic", "oldfn")),
    ...ROLLOUT_FLAGS,
  },
  async run(flags, session) {
    const { name, httptrigger: trigger, newfunction, oldfunction } = flags;
    const spec = assignGiven<CanaryConfig["spec"]>(
      { trigger, newfunction, oldfunction, ...DEFAULTS },
      rolloutSettings(flags),
    );
    const connection = await session.connect();
    await requireTenant(connection);
    const created = await createObject(connection, CanaryConfigs, {
      metadata: { name, namespace: connection.namespace },
      spec: await checkedForAlias(connection, spec),
    });
    if (!flags.nowait) await requireStarted(connection, created);
  },
});

const update = action({
  names: ["update"],
  summary: "change a canary's step, interval or threshold; a finished canary starts again",
  flags: { ...NAME, ...ROLLOUT_FLAGS },
  run(flags, session) {
    const settings = rolloutSettings(flags);
    return updateAndWait(CanaryConfigs, flags, session, {
      edit: ({ spec }) => assignGiven(spec, settings),
      wait: requireStarted,
    });
  },
});

export const canaryCommands: Group = {
  names: ["canary", "canary-config"],
  summary: "roll out a new function or version gradually, and roll back if it fails",
  namespaceAliases: ["canaryNamespace", "canaryns", "fnNamespace", "fns"],
  actions: [create, update, ...standardActions(CANARIES, "canary", "canaries")],
};

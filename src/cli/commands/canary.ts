import { CanaryConfigs, type CanaryConfig } from "../../api/kinds.ts";
import { parseDuration } from "../../base/duration.ts";
import { UserError } from "../../base/errors.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { action, integer, required, text, type Group, type Values } from "../framework/flags.ts";
import { assignGiven, createObject, NAME, NO_WAIT, requireTenant, updateObject } from "../resources/crud.ts";
import { type Listing } from "../output/printers.ts";
import type { Connection } from "../framework/context.ts";
import { note } from "../output/terminal.ts";
import { plainActions } from "./trigger/shared.ts";
import { awaitVerdict, notReady } from "../resources/wait.ts";

const PACE = {
  "increment-step": integer("percentage points to move in each step (default 20)", "step"),
  // Fission spells the short form "internal".
  "increment-interval": text("the time between steps (default 2m)", "interval", "internal"),
  "failure-threshold": integer(
    "the percentage of failed calls above which it is undone (default 10)",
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
    STATUS: ({ status }) => status?.status,
  },
};

function paceOf(flags: Values<typeof PACE>): Partial<CanaryConfig["spec"]> {
  const {
    "increment-step": weightincrement,
    "increment-interval": duration,
    "failure-threshold": failurethreshold,
  } = flags;
  if (weightincrement === 0 || (weightincrement ?? 0) > 100)
    throw new UserError("Give an --increment-step from 1 to 100.");
  if ((failurethreshold ?? 0) > 100) throw new UserError("Give a --failure-threshold from 0 to 100.");
  if (duration !== undefined && !parseDuration(duration))
    throw new UserError("Give an --increment-interval such as 90s or 2m.");
  return { weightincrement, duration, failurethreshold };
}

/** `Ready` comes only at the end of a rollout, so this waits for its beginning. */
async function requireUnderWay(connection: Connection, canary: Stored<CanaryConfig>): Promise<void> {
  const verdict = await awaitVerdict(connection, CanaryConfigs, canary, { type: "Progressing" });
  const hasSucceeded =
    currentCondition(await connection.kube.get(CanaryConfigs, refOf(canary)), "Ready")?.status === "True";
  if (verdict?.status === "True" || (verdict && hasSucceeded)) return note(verdict.message);
  throw notReady(CanaryConfigs, canary, verdict);
}

const create = action({
  names: ["create"],
  summary: "move a route's traffic to a new function in steps",
  flags: {
    ...NAME,
    httptrigger: required(text("the route, which must have a weight for both functions")),
    newfunction: required(text("the function that gains traffic", "newfn")),
    oldfunction: required(text("the function that loses it", "oldfn")),
    ...PACE,
  },
  async run(flags, session) {
    const { name, httptrigger: trigger, newfunction, oldfunction } = flags;
    const spec = assignGiven<CanaryConfig["spec"]>(
      { trigger, newfunction, oldfunction, ...DEFAULTS },
      paceOf(flags),
    );
    const connection = await session.connect();
    await requireTenant(connection);
    const created = await createObject(connection, CanaryConfigs, {
      metadata: { name, namespace: connection.namespace },
      spec,
    });
    if (!flags.nowait) await requireUnderWay(connection, created);
  },
});

const update = action({
  names: ["update"],
  summary: "change a canary's pace; one that has ended starts again",
  flags: { ...NAME, ...PACE },
  async run(flags, session) {
    const pace = paceOf(flags);
    const connection = await session.connect();
    const updated = await updateObject(connection, CanaryConfigs, flags.name, ({ spec }) =>
      assignGiven(spec, pace),
    );
    if (!flags.nowait) await requireUnderWay(connection, updated);
  },
});

export const canaryCommands: Group = {
  names: ["canary", "canary-config"],
  summary: "roll new functions out in steps",
  namespaceAliases: ["canaryNamespace", "canaryns", "fnNamespace", "fns"],
  actions: [create, update, ...plainActions(CANARIES)],
};

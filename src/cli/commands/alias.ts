/** The `clad alias` commands. An alias is a name for one version of a function, or for a split between two. */

import { qualifiedName } from "../../api/function-target.ts";
import { FunctionAliases, type Fn, type FunctionAlias } from "../../api/kinds.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE } from "../../base/time.ts";
import type { Stored } from "../../kube/objects.ts";
import { checkedName, type Connection } from "../framework/context.ts";
import {
  action,
  duration,
  integer,
  required,
  text,
  toggle,
  type Group,
  type Values,
} from "../framework/flags.ts";
import {
  asManifest,
  conditionTable,
  LISTING,
  OUTPUT,
  printData,
  printObjects,
  table,
  type Listing,
} from "../output/printers.ts";
import { print } from "../output/terminal.ts";
import { assignGiven, DELETION, NAME, NO_WAIT } from "../resources/common-flags.ts";
import {
  createObject,
  deleteObject,
  editObject,
  listObjects,
  mustGet,
  requireTenant,
  requireUnused,
  SPEC,
  specWriterFor,
  TO_SPEC,
} from "../resources/crud.ts";
import { waitAction } from "../resources/generic-commands.ts";
import { notReady, waitForCondition } from "../resources/wait.ts";
import { listTriggers } from "../versions/triggers.ts";
import { fullVersionName, mustGetVersion, sharesOf, withShare } from "../versions/lookup.ts";
import { applyProvisioned, PROVISIONED } from "./function/provisioned-flags.ts";
import { noVersionsMessage, readHistory, servingVersion } from "../versions/history.ts";

/** Returns how many of the provisioned pods are ready, such as `2/3`, or `undefined` if there are none. */
export function provisionedPodsOf({ status }: FunctionAlias | Fn): string | undefined {
  return status?.provisionedTarget
    ? `${status.provisionedReady ?? 0}/${status.provisionedTarget}`
    : undefined;
}

export const ALIASES: Listing<FunctionAlias> = {
  kind: FunctionAliases,
  columns: {
    FUNCTION: ({ spec }) => spec.functionName,
    VERSION: (alias) =>
      sharesOf(alias)
        .map(({ version, percent }) => withShare(version, percent))
        .join(", "),
  },
  wide: {
    DIGEST: ({ spec }) => spec.packageDigest,
    PROVISIONED: provisionedPodsOf,
    PREVIOUS: ({ status }) => status?.history?.at(-1)?.version,
  },
};

export const WAITING = {
  wait: toggle("wait until the change is in effect (the default)"),
  timeout: duration("how long to wait (default 3m)"),
  ...NO_WAIT,
};

export type Waiting = Partial<Values<typeof WAITING>>;

export const shouldWait = ({ wait = true, nowait }: Waiting) => wait && !nowait;

const TARGET = {
  version: text("the version that gets the requests, by name or number"),
  "package-digest": text("in place of --version: use the newest version whose code has this digest"),
  weight: integer("the percentage of requests for --version; --secondary-version gets the rest"),
  "secondary-version": text("the version that gets the rest of the requests, by name or number"),
  ...PROVISIONED,
};

type Target = Partial<Values<typeof TARGET>> & { "clear-weight"?: boolean };

export function applyTarget({ spec }: FunctionAlias, flags: Target): void {
  const { version, weight, "package-digest": packageDigest, "secondary-version": secondary } = flags;
  const named = (given?: string) => given && fullVersionName(spec.functionName, given);
  const isSplitGiven = (weight ?? secondary) !== undefined;
  if (version !== undefined && packageDigest !== undefined)
    throw new UserError("Give --version or --package-digest, not both.");
  if (flags["clear-weight"] && isSplitGiven)
    throw new UserError("--clear-weight ends the split. Leave out --weight and --secondary-version.");
  if ((weight ?? 0) > 100) throw new UserError("--weight is a percentage, so it must be 100 or less.");

  if ((version ?? packageDigest) !== undefined)
    Object.assign(spec, { version: named(version), packageDigest });
  const isPromoted = !isSplitGiven && spec.version === spec.secondaryVersion;
  if (flags["clear-weight"] || isPromoted)
    Object.assign(spec, { weight: undefined, secondaryVersion: undefined });
  assignGiven(spec, { weight, secondaryVersion: named(secondary) });
  if (isSplitGiven && (spec.weight === undefined || !spec.secondaryVersion))
    throw new UserError("A split needs both --weight and --secondary-version.");
  applyProvisioned(spec, flags);
}

async function requireVersions(connection: Connection, fn: string, flags: Target): Promise<void> {
  for (const given of [flags.version, flags["secondary-version"]])
    if (given) await mustGetVersion(connection, fn, given);
}

/** Waits until the alias's versions have loaded, and every router uses them. */
export async function waitForAlias(connection: Connection, alias: Stored<FunctionAlias>, flags: Waiting) {
  if (!shouldWait(flags)) return;
  const ready = await waitForCondition(connection, FunctionAliases, alias, {
    timeoutMs: flags.timeout ?? 3 * MINUTE,
  });
  if (ready?.status !== "True") throw notReady(FunctionAliases, alias, ready);
}

const create = action({
  names: ["create"],
  summary: "create an alias; without --version, it names the version that the function runs now",
  flags: {
    ...NAME,
    function: required(text("the function whose versions the alias names")),
    ...TARGET,
    ...WAITING,
    ...SPEC,
  },
  async run(flags, session) {
    const build = (namespace: string, liveVersion?: string) => {
      const spec = { functionName: checkedName(flags.function, "function name"), version: liveVersion };
      const alias: FunctionAlias = { metadata: { namespace, name: checkedName(flags.name, "name") }, spec };
      applyTarget(alias, flags);
      if (alias.spec.version || alias.spec.packageDigest) return alias;
      throw new UserError(
        `Give --version or --package-digest. "clad fn versions --name ${flags.function}" lists both.`,
      );
    };
    const writer = await specWriterFor(flags, session);
    if (writer) return writer.add(FunctionAliases, build(writer.namespace)).save();

    const connection = await session.connect();
    await requireTenant(connection);
    const history = await readHistory(connection, flags.function);
    if (history.versions.length === 0 && !flags["package-digest"] && !flags.version)
      throw new UserError(noVersionsMessage(history.fn));
    const alias = build(connection.namespace, servingVersion(history)?.metadata.name);
    await requireVersions(connection, flags.function, flags);
    await waitForAlias(connection, await createObject(connection, FunctionAliases, alias), flags);
  },
});

const update = action({
  names: ["update"],
  summary: "move an alias to another version, or split its requests between two",
  flags: {
    ...NAME,
    ...TARGET,
    "clear-weight": toggle("end the split, so that --version gets all requests"),
    ...WAITING,
    ...TO_SPEC,
  },
  async run(flags, session) {
    const writer = await specWriterFor(flags, session);
    if (writer) {
      applyTarget(writer.get(FunctionAliases, flags.name), flags);
      return writer.save();
    }
    const connection = await session.connect();
    const { spec } = await mustGet(connection, FunctionAliases, flags.name);
    await requireVersions(connection, spec.functionName, flags);
    const { object } = await editObject(connection, FunctionAliases, flags.name, (alias) =>
      applyTarget(alias, flags),
    );
    await waitForAlias(connection, object, flags);
  },
});

const get = action({
  names: ["get"],
  summary: "show an alias, with its conditions and the versions that it has left",
  flags: { ...NAME, ...OUTPUT },
  async run(flags, session) {
    const alias = await mustGet(await session.connect(), FunctionAliases, flags.name);
    if (await printData(asManifest(FunctionAliases, alias), flags.output)) return;
    await printObjects(ALIASES, [alias], flags);
    if (provisionedPodsOf(alias)) print(`\nProvisioned pods: ${provisionedPodsOf(alias)}`);
    if (alias.status?.conditions) print(`\n${conditionTable(alias)}`);
    const rows = (alias.status?.history ?? []).map(({ version, switchedAt }) => [version, switchedAt ?? "-"]);
    if (rows.length > 0) print(`\n${table([["EARLIER VERSION", "LEFT AT"], ...rows])}`);
  },
});

const list = action({
  names: ["list"],
  summary: "list aliases",
  flags: { function: text("list only the aliases of this function"), ...LISTING },
  async run(flags, session) {
    const aliases = await listObjects(await session.connect(), FunctionAliases, flags);
    const shown = aliases.filter(({ spec }) => !flags.function || spec.functionName === flags.function);
    await printObjects(ALIASES, shown, flags);
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete an alias, but keep its versions",
  flags: { ...DELETION, force: toggle("delete it even if triggers use it", "f") },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const alias = flags.force ? undefined : await kube.get(FunctionAliases, { namespace, name: flags.name });
    if (alias) {
      const target = qualifiedName(alias.spec.functionName, flags.name);
      const users = (await listTriggers(connection)).flatMap(({ object, targets }) =>
        targets.includes(target) ? object : [],
      );
      requireUnused(FunctionAliases, flags.name, users);
    }
    await deleteObject(connection, FunctionAliases, flags);
  },
});

export const aliasCommands: Group = {
  names: ["alias"],
  summary: "give versions of a function stable names, and split requests between them",
  actions: [create, update, remove, get, list, waitAction(FunctionAliases)],
};

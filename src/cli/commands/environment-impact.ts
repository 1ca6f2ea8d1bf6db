/** The `clad environment impact` command, which lists what a change of an Environment would reach. */

import {
  Environments,
  FunctionAliases,
  Functions,
  FunctionVersions,
  type Environment,
} from "../../api/kinds.ts";
import { compareText } from "../../base/data.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { action } from "../framework/flags.ts";
import { OUTPUT, printData, table } from "../output/printers.ts";
import { print, warn } from "../output/terminal.ts";
import { NAME } from "../resources/common-flags.ts";
import { listObjects, mustGet } from "../resources/crud.ts";
import { sharesOf } from "../versions/lookup.ts";

/** A live function, or a version that an alias serves. The field names are those of Fission's CLI. */
interface Impact {
  function: string;
  alias?: string;
  targetVersion?: string;
  envObservedGeneration?: number;
  liveGeneration?: number;
  /** Whether the Environment has changed since the version was published. */
  drift?: "True" | "False";
}

/** Returns the versions that aliases serve on an Environment, even if their functions have moved to another. */
export async function aliasedVersionsOn(connection: Connection, env: string) {
  const [aliases, versions] = await Promise.all([
    listObjects(connection, FunctionAliases),
    listObjects(connection, FunctionVersions),
  ]);
  const onEnv = new Map(
    versions
      .filter(({ spec }) => spec.snapshot.environment.name === env)
      .map((each) => [each.metadata.name, each]),
  );
  return aliases.flatMap((alias) =>
    sharesOf(alias).flatMap((share) => {
      const version = onEnv.get(share.version);
      return version ? { alias, version } : [];
    }),
  );
}

async function impactOf(connection: Connection, { metadata }: Stored<Environment>): Promise<Impact[]> {
  const { name, generation: liveGeneration } = metadata;
  const live = (await listObjects(connection, Functions))
    .filter(({ spec }) => spec.environment.name === name)
    .map((fn): Impact => ({ function: fn.metadata.name, targetVersion: fn.status?.version, liveGeneration }));
  const aliased = (await aliasedVersionsOn(connection, name)).map(({ alias, version }): Impact => {
    const { functionName, envObservedGeneration } = version.spec;
    return {
      function: functionName,
      alias: alias.metadata.name,
      targetVersion: version.metadata.name,
      envObservedGeneration,
      liveGeneration,
      drift: !envObservedGeneration ? undefined : envObservedGeneration === liveGeneration ? "False" : "True",
    };
  });
  return [...live, ...aliased].sort((a, b) => compareText(a.function, b.function));
}

export const impact = action({
  names: ["impact"],
  summary: "list the functions and aliases that run on an environment",
  flags: { ...NAME, ...OUTPUT },
  async run({ name, output }, session) {
    const connection = await session.connect();
    const impacts = await impactOf(connection, await mustGet(connection, Environments, name));
    if (await printData(impacts, output)) return;
    if (impacts.length === 0) return warn(`Nothing runs on Environment "${name}".`);
    const rows = impacts.map((each) =>
      [
        each.function,
        each.alias,
        each.targetVersion,
        each.envObservedGeneration,
        each.liveGeneration,
        each.drift,
      ].map((cell) => String(cell || "-")),
    );
    print(table([["FUNCTION", "ALIAS", "VERSION", "GENERATION THEN", "GENERATION NOW", "DRIFT"], ...rows]));
  },
});

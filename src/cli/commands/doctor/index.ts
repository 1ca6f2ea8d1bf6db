/** The `clad doctor` command, which finds out why a tenant's functions do not work. */

import { Functions } from "../../../api/kinds.ts";
import { functionNotFound } from "../../../api/conditions.ts";
import { UserError } from "../../../base/errors.ts";
import { functionChecks } from "./function-checks.ts";
import { resultOf, isBlocking, runChecks, type NamedCheckResult } from "./checks.ts";
import { tenantChecks } from "./tenant-checks.ts";
import { action, text } from "../../framework/flags.ts";
import { listObjects } from "../../resources/crud.ts";
import { OUTPUT, printData, table } from "../../output/printers.ts";
import type { Connection } from "../../framework/context.ts";
import { print } from "../../output/terminal.ts";

export interface Diagnosis {
  namespace: string;
  links: NamedCheckResult[];
  /** It is empty if a check of the tenant failed. */
  functions: { name: string; links: NamedCheckResult[] }[];
}

export const doctor = action({
  names: ["doctor"],
  summary: "find out why a tenant's functions do not work, and print the fix",
  arguments: ["function"],
  flags: {
    function: text("check only this function (default: all of the tenant's functions)", "name"),
    ...OUTPUT,
  },
  async run(flags, session) {
    const diagnosis = await diagnose(await session.connect(), flags.function);
    const { links, functions } = diagnosis;
    if (!(await printData(diagnosis, flags.output))) {
      const isBrief = !flags.function && flags.output !== "wide";
      const rows = functions.flatMap(({ name, links: own }) =>
        (isBrief ? [mostRelevant(own)] : own).map((result) => rowOf(result, `${name}: `)),
      );
      print(table([["LINK", "STATE", "DETAIL"], ...links.map((result) => rowOf(result)), ...rows]));
    }

    const shared = links.find(isBlocking);
    if (shared) throw new UserError(shared.message);
    const failing = functions.flatMap(({ links: own }) => own.filter(isBlocking));
    if (failing[0] && failing.length === 1) throw new UserError(failing[0].message);
    if (failing.length > 1)
      throw new UserError(`${failing.length} of ${functions.length} functions do not work.`);
  },
});

async function diagnose(connection: Connection, only: string | undefined): Promise<Diagnosis> {
  const { namespace } = connection;
  const links = await runChecks(tenantChecks(connection));
  if (links.some(isBlocking)) return { namespace, links, functions: [] };

  const chosen = (await listObjects(connection, Functions)).filter(
    (fn) => !only || fn.metadata.name === only,
  );
  if (only && chosen.length === 0) {
    const missing = { link: "function", ...resultOf(functionNotFound({ namespace, name: only })) };
    return { namespace, links, functions: [{ name: only, links: [missing] }] };
  }
  const checksFor = await functionChecks(connection);
  const functions = [];
  for (const fn of chosen) functions.push({ name: fn.metadata.name, links: await runChecks(checksFor(fn)) });
  return { namespace, links, functions };
}

/** Returns the check that failed, or else the first that is not ok, or else the last. */
function mostRelevant(results: NamedCheckResult[]): NamedCheckResult {
  return results.reduce((chosen, result) => (isBlocking(result) || chosen.state === "ok" ? result : chosen));
}

function rowOf({ link, state, message }: NamedCheckResult, prefix = ""): string[] {
  return [prefix + link, state, message];
}

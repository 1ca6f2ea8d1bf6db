/** The `clad tenant usage` command, which reports calls and pod time. */

import { addTo, DELETED, emptyUsage, type UsageCounts } from "../../../api/usage-report.ts";
import { compareText, groupBy } from "../../../base/data.ts";
import { action, oneOf } from "../../framework/flags.ts";
import { requireTenant } from "../../resources/crud.ts";
import { printRows } from "../../output/printers.ts";
import { allTenants } from "../../resources/tenants.ts";
import { warnOnce } from "../../output/terminal.ts";
import { fetchUsageReport } from "../../client/usage.ts";
import { UserError } from "../../../base/errors.ts";
import { PERIOD, printStoredUsage } from "./stored-usage.ts";

export const usage = action({
  names: ["usage"],
  summary: "report calls and pod-seconds for each tenant, or with -n for each function of one tenant",
  flags: { ...PERIOD, output: oneOf(["json", "yaml", "csv"], "the output format (default: a table)", "o") },
  async run(flags, session) {
    if ((flags.since ?? flags.month) !== undefined) return printStoredUsage(flags, session);
    if (flags.hourly) throw new UserError("--hourly needs --since or --month.");
    const { output } = flags;
    const connection = await session.connect();
    const only = session.givenNamespace;
    if (only) await requireTenant(connection);
    const tenants = only ? [] : (await allTenants(connection.kube)).map(({ spec }) => spec.namespace);
    const { functions, ...coverage } = await fetchUsageReport(connection, only);

    const byTenant = groupBy(functions, ({ namespace }) => namespace);
    const rows = only
      ? functions
          .sort((a, b) => compareText(a.name, b.name))
          .map((each) => ({
            tenant: each.namespace,
            function: each.name === DELETED ? "(deleted)" : each.name,
            ...countsOf(each),
          }))
      : [...new Set(tenants)].sort().map((tenant) => ({
          tenant,
          ...countsOf((byTenant.get(tenant) ?? []).reduce<UsageCounts>(addTo, emptyUsage())),
        }));

    if (coverage.missing.length > 0)
      warnOnce(`There was no response from ${coverage.missing.join(", ")}, so the figures are too low.`);
    const header = ["tenant", ...(only ? ["function"] : []), ...Object.keys(countsOf(emptyUsage()))];
    await printRows(header, rows, { ...coverage, usage: rows }, output);
    if (output === "json" || output === "yaml") return;
    warnOnce(
      `Complete since ${coverage.completeSince}, when a router or an executor last started. For a longer time, give --since or --month.`,
    );
  },
});

function countsOf({ calls, errors, coldStarts, podSeconds }: UsageCounts) {
  return { calls, errors, coldStarts, podSeconds: Math.round(podSeconds) };
}

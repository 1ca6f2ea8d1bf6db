/** Builds the data for the console's reports: usage, and the audit. */

import { UserError } from "../../base/errors.ts";
import { HOUR } from "../../base/time.ts";
import type { AuditPage, UsagePage } from "../../console/api-types.ts";
import { buildReport } from "../audit/report.ts";
import { takeSnapshot } from "../audit/snapshot.ts";
import { readStoredUsage } from "../commands/tenant/stored-usage.ts";
import type { Connection } from "../framework/context.ts";
import { csv } from "../output/printers.ts";

/** Without `tenant`, there is a row for each tenant, and otherwise one for each of its functions. */
export async function usageView(
  connection: Connection,
  tenant: string | undefined,
  [from, to]: [number, number],
): Promise<UsagePage> {
  if (!(from >= 0 && from < to && Number.isSafeInteger(to)))
    throw new UserError("Choose a period whose first day is not after its last.");
  const { keys, fields, rows } = await readStoredUsage(connection, tenant, {
    from: Math.floor(from / HOUR) * HOUR,
    to,
    byHour: false,
  });
  const cells = rows.map((row) => fields.map((field) => String(row[field] ?? "")));
  return { columns: fields, keys: keys.length, rows: cells, csv: csv([fields, ...cells]) };
}

export async function auditView({ kube }: Connection, tenantName: string | undefined): Promise<AuditPage> {
  const { result, findings } = await buildReport(
    await takeSnapshot(kube, { tenantName, withPods: false }),
    undefined,
  );
  return { result, findings };
}

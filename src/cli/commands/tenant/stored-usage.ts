/** Prints the usage that the state store has recorded for a period. */

import { InvalidArgumentError } from "commander";
import { USAGE_AMOUNTS, type UsageRow } from "../../../api/store-protocol.ts";
import { compareText } from "../../../base/data.ts";
import { UserError } from "../../../base/errors.ts";
import { HOUR } from "../../../base/time.ts";
import { connectToStore } from "../../client/store.ts";
import type { Connection, Session } from "../../framework/context.ts";
import { since, text, toggle, type Flag, type Values } from "../../framework/flags.ts";
import { printRows } from "../../output/printers.ts";
import { warnOnce } from "../../output/terminal.ts";

const month: Flag<[from: number, to: number]> = {
  ...text("report the stored usage of a month in UTC, such as 2027-01"),
  placeholder: "<month>",
  parse(value) {
    const [, year, number] = /^(\d{4})-(0[1-9]|1[0-2])$/.exec(value) ?? [];
    if (!year || Number(year) < 1970) throw new InvalidArgumentError("Give a month such as 2027-01.");
    return [Date.UTC(Number(year), Number(number) - 1), Date.UTC(Number(year), Number(number))];
  },
};

export const PERIOD = {
  since: since(
    "report the stored usage since this time, such as 30d or 2027-01-15, from the start of its hour",
  ),
  month,
  hourly: toggle("with --since or --month: print a row for each hour"),
};

export async function printStoredUsage(
  flags: Values<typeof PERIOD> & { output?: string },
  session: Session,
): Promise<void> {
  if (flags.month && flags.since !== undefined) throw new UserError("Give --since or --month, not both.");
  const [from, to] = flags.month ?? [Math.floor((flags.since ?? 0) / HOUR) * HOUR, Date.now()];
  const { fields, rows } = await readStoredUsage(await session.connect(), session.givenNamespace, {
    from,
    to,
    byHour: Boolean(flags.hourly),
  });
  const period = { from: new Date(from).toISOString(), to: new Date(to).toISOString() };
  await printRows(fields, rows, { ...period, usage: rows }, flags.output);
  if (!flags.output) warnOnce(`From ${period.from} to ${period.to}.`);
}

/** Returns a row for each tenant, or for each function of `tenant`. The fields in `keys` say which a row is for. */
export async function readStoredUsage(
  connection: Connection,
  tenant: string | undefined,
  period: { from: number; to: number; byHour: boolean },
) {
  const store = await connectToStore(connection);
  const rows = (await store("readUsage", { ...period, byFunction: Boolean(tenant) }, { tenant })).map(shown);
  const keys = ["tenant", ...(tenant ? ["function"] : []), ...(period.byHour ? ["hour"] : [])];
  const order = (row: Record<string, unknown>) => keys.map((key) => row[key]).join(" ");
  return {
    keys,
    fields: [...keys, ...USAGE_AMOUNTS],
    rows: rows.sort((a, b) => compareText(order(a), order(b))),
  };
}

function shown({
  tenant,
  function: fn,
  hour,
  ...amounts
}: UsageRow): Record<string, string | number | undefined> {
  const rounded = USAGE_AMOUNTS.map((name) => [name, Number(amounts[name].toFixed(3))] as const);
  return {
    tenant,
    function: fn,
    hour: hour === undefined ? undefined : new Date(hour).toISOString(),
    ...Object.fromEntries(rounded),
  };
}

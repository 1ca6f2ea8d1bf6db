/** Stores the logs of function pods in compressed chunks, and searches them. */

import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import { parseLogLine, passes, type LogLine } from "../api/log-lines.ts";
import type { RequestOf } from "../api/store-requests.ts";
import type { Responses, StoredLine } from "../api/store-protocol.ts";
import { compareText, sumOf } from "../base/data.ts";
import { MIB } from "../base/streams.ts";
import { SECOND } from "../base/time.ts";
import type { Write } from "./database/database.ts";
import type { LogRow, Queries } from "./database/tables.ts";

const [compress, decompress] = [promisify(gzip), promisify(gunzip)];

const ROW_BYTES = 400;
const MAX_SEARCH_MS = 20 * SECOND;
const MAX_RESPONSE_BYTES = 16 * MIB;

/** Adds the lines that are later than the last stored line of their source, so a request can be repeated. */
export async function appendLog(tx: Write, request: RequestOf<"appendLog">, maxBytes: number): Promise<void> {
  const { db, store, totals } = tx;
  const { source, pod, functions, version = null } = request;
  const stored = await db
    .selectFrom("logs")
    .select("last_time")
    .where("store", "=", store)
    .where("source", "=", source)
    .orderBy("last_time", "desc")
    .limit(1)
    .executeTakeFirst();
  const added = request.lines
    .flatMap((line) => parseLogLine(line) ?? [])
    .filter(({ time }) => time > (stored?.last_time ?? ""))
    .sort((a, b) => compareText(a.time, b.time));
  const last = added.at(-1);
  if (!last) return;
  const lines = (await compress(JSON.stringify(added))).toString("base64");
  const bytes = ROW_BYTES + lines.length;
  const times = { last_time: last.time, ended_at: Date.parse(last.time) };
  await db
    .insertInto("logs")
    .values({ store, source, ...times, pod, functions: `,${functions.join()},`, version, bytes, lines })
    .execute();
  totals.log_bytes += bytes;
  await evictLogs(tx, maxBytes);
}

/** Deletes the oldest chunks until the rest fit in `maxBytes`. */
export async function evictLogs(tx: Write, maxBytes: number): Promise<void> {
  while (tx.totals.log_bytes > maxBytes)
    if ((await deleteOldestLogs(tx, Number.MAX_SAFE_INTEGER, 1)) === 0) return;
}

/** Deletes about `limit` of the chunks that ended before `before`, and returns how many. */
export async function deleteOldestLogs(
  { db, store, totals }: Write,
  before: number,
  limit: number,
): Promise<number> {
  const oldest = db
    .selectFrom("logs")
    .select("ended_at")
    .where("store", "=", store)
    .where("ended_at", "<", before);
  const deleted = await db
    .deleteFrom("logs")
    .where("store", "=", store)
    .where("ended_at", "in", oldest.orderBy("ended_at").limit(limit))
    .returning("bytes")
    .execute();
  totals.log_bytes -= sumOf(deleted, ({ bytes }) => bytes);
  return deleted.length;
}

type Read = <T>(work: (db: Queries) => Promise<T>) => Promise<T | undefined>;

/** Returns the last lines that pass the filter. It reads the newest chunks first, a few in each query. */
export async function readLog(
  read: Read,
  store: string,
  request: RequestOf<"readLog">,
): Promise<Responses["readLog"]> {
  const { tailLines } = request;
  const deadline = performance.now() + MAX_SEARCH_MS;
  let lines: StoredLine[] = [];
  for (let after: LogRow | undefined; tailLines > 0;) {
    const rows = (await read((db) => chunksAfter(db, store, request, after))) ?? [];
    if (rows.length === 0) break;
    for (const row of rows) {
      if (lines.length >= tailLines && row.ended_at < Date.parse(lines[0]?.time ?? "")) return { lines };
      if (performance.now() > deadline || sumOf(lines, ({ text }) => text.length + 200) > MAX_RESPONSE_BYTES)
        return { lines, searchedFrom: row.last_time };
      const chunk = JSON.parse((await decompress(Buffer.from(row.lines, "base64"))).toString()) as LogLine[];
      const found = chunk.filter((line) => passes(line, request)).slice(-tailLines);
      const labelled = found.map((line) => ({ ...line, pod: row.pod, version: row.version ?? undefined }));
      if (found.length > 0)
        lines = [...labelled, ...lines].sort((a, b) => compareText(a.time, b.time)).slice(-tailLines);
    }
    after = rows.at(-1);
  }
  return { lines };
}

function chunksAfter(db: Queries, store: string, request: RequestOf<"readLog">, after: LogRow | undefined) {
  const { pod, versions, since = 0 } = request;
  let query = db
    .selectFrom("logs")
    .selectAll()
    .where("store", "=", store)
    .where("functions", "like", `%,${request.function},%`)
    .where("ended_at", ">=", since);
  if (pod) query = query.where((row) => row("pod", "=", pod).or("pod", "like", `${pod}/%`));
  if (versions) query = query.where("version", "in", ["", ...versions]);
  if (after)
    query = query.where((eb) =>
      eb(
        eb.refTuple("ended_at", "source", "last_time"),
        "<",
        eb.tuple(after.ended_at, after.source, after.last_time),
      ),
    );
  return query
    .orderBy("ended_at", "desc")
    .orderBy("source", "desc")
    .orderBy("last_time", "desc")
    .limit(16)
    .execute();
}

/** The bodies of the state store's requests. Only the store loads these schemas. Its clients use their types. */

import * as z from "zod/mini";
import { STATES } from "./invocations.ts";
import { DNS_LABEL } from "./names.ts";
import { TABLES } from "./store-tables.ts";

const matching = (pattern: RegExp) => z.string().check(z.regex(pattern));
const between = (min: number, max: number) => z.int().check(z.gte(min), z.lte(max));

const label = z.string().check(z.maxLength(63), z.regex(DNS_LABEL));
/** A pod's name, a qualified name or an id. */
const name = matching(/^[!-~]{1,300}$/);
const id = matching(/^(asyncinv\/)?[0-9a-f]{32}$/);
/** In milliseconds since 1970. */
const time = between(0, 8e15);
const amount = z.number().check(z.gte(0));

const newInvocation = z.object({
  target: name,
  route: z.optional(name),
  /** A digest of the deduplication key, and of where the call has arrived. */
  dedup: z.optional(name),
  runAt: z.optional(time),
  /** A `Policy` and a `StoredRequest`, as JSON. */
  policy: z.string(),
  request: z.string(),
});

const filter = {
  function: z.optional(label),
  /** `true` selects only results on their way to a topic, and `false` only calls of functions. */
  topics: z.optional(z.boolean()),
};

/** Without `ids`, it selects every dead letter that passes the filter. */
const deadLetters = z.object({ ...filter, ids: z.optional(z.array(id).check(z.maxLength(1000))) });

/**
 * What one `source` has counted for a function in an hour. The counts only grow, and the store keeps the highest that
 * it has got, so a record can be sent any number of times.
 */
export const usageRecord = z.object({
  hour: time,
  function: name,
  source: name,
  calls: amount,
  errors: amount,
  durationSeconds: amount,
  coldStarts: amount,
  podSeconds: amount,
  cpuSeconds: amount,
  memoryGibSeconds: amount,
});

const cell = z.union([z.string(), z.number(), z.null()]);

export const REQUESTS = {
  enqueue: z.object({ calls: z.array(newInvocation).check(z.maxLength(256)) }),
  getInvocation: z.object({ id }),
  listInvocations: z.object({
    ...filter,
    state: z.optional(z.enum(STATES)),
    limit: between(1, 1000),
    /** The default is the newest first. */
    oldestFirst: z.optional(z.boolean()),
    after: z.optional(id),
  }),
  cancel: z.object({ id }),
  redrive: deadLetters,
  purge: deadLetters,
  appendLog: z.object({
    /** Identifies one run of one container. */
    source: name,
    pod: name,
    functions: z.array(name),
    version: z.optional(name),
    /** As the kubelet returns them, with the time first. Lines that the store has already are skipped. */
    lines: z.array(z.string()),
  }),
  readLog: z.object({
    function: label,
    pod: z.optional(name),
    versions: z.optional(z.array(name).check(z.maxLength(100))),
    since: z.optional(time),
    requestId: z.optional(z.string()),
    grep: z.optional(z.string()),
    tailLines: between(0, 100_000),
  }),
  recordUsage: z.object({ records: z.array(usageRecord).check(z.maxLength(1000)) }),
  readUsage: z.object({ from: time, to: time, byFunction: z.boolean(), byHour: z.boolean() }),
  listStores: z.object({}),
  exportRows: z.object({ table: z.enum(TABLES), after: z.optional(z.array(cell)) }),
  importRows: z.object({
    table: z.enum(TABLES),
    rows: z.array(z.record(z.string(), cell)).check(z.maxLength(500)),
  }),
  snapshot: z.object({}),
};

export type Operation = keyof typeof REQUESTS;
export type RequestOf<O extends Operation> = z.infer<(typeof REQUESTS)[O]>;
export type NewInvocation = z.infer<typeof newInvocation>;
export type UsageRecord = z.infer<typeof usageRecord>;
export type ExportedRow = Record<string, z.infer<typeof cell>>;

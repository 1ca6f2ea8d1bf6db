/** Runs one suite on each of the state store's databases. */

import { cpSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { sql } from "kysely";
import { afterAll, describe, expect, test } from "vitest";
import { noUsage } from "../../src/api/store-protocol.ts";
import type { RequestOf } from "../../src/api/store-requests.ts";
import { TABLES } from "../../src/api/store-tables.ts";
import { retentionOf } from "../../src/api/tenants.ts";
import { silentLogger } from "../../src/base/log.ts";
import { DAY, HOUR } from "../../src/base/time.ts";
import { openPostgres } from "../../src/statestore/database/postgres.ts";
import { expire } from "../../src/statestore/expiry.ts";
import { limitsOf } from "../../src/statestore/limits.ts";
import { followIdentity } from "../../src/statestore/upkeep.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { POSTGRES_BIN_DIR, startPostgres } from "../support/postgres.ts";
import {
  bodyOf,
  callOf,
  openSqlite,
  policyWith,
  responding,
  startStore,
  untilAborted,
} from "../support/state-store.ts";

type Store = Awaited<ReturnType<typeof startStore>>;

const files = scratch();
const postgres = POSTGRES_BIN_DIR ? await startPostgres() : undefined;
afterAll(async () => {
  await postgres?.stop();
  files.remove();
});

let volumes = 0;
const newVolume = () => join(files.dir, `volume-${++volumes}`);

/** Each returns a function that opens the same new database, as often as it is called. */
const DATABASES = {
  SQLite: (dir = newVolume()) => Promise.resolve(() => openSqlite(dir)),
  PostgreSQL: () => postgres!.newDatabase().then((dsn) => () => openPostgres(dsn, silentLogger)),
};

const reaches = (store: Store, name: string, id: string, state: string) =>
  eventually(async () => expect(await store.stateOf(name, id)).toBe(state));
const isDrained = (store: Store, name: string) =>
  eventually(() => expect(store.stores.totals.get(name)?.queued).toBe(0));
const later = (store: Store, name: string, ms: number) =>
  expire((work) => store.stores.write(name, work), retentionOf({}, {}), limitsOf(), Date.now() + ms);
const lineAt = (ms: number, text: string) => `${new Date(ms).toISOString()} ${text}`;
const THIS_HOUR = Math.floor(Date.now() / HOUR) * HOUR;
const usage = (source: string, calls: number, hour = THIS_HOUR) => ({
  ...noUsage(),
  hour,
  function: "f",
  source,
  calls,
  podSeconds: calls / 2,
});
const ALL_TIME = { from: 0, to: 8e15, byFunction: false, byHour: false };

/** Checks the totals, from which budgets are enforced, against the rows. */
async function expectRightTotals({ stores }: Store, name: string) {
  const sum = (what: string, table: string, where = "true") =>
    `(select coalesce(sum(${what}), 0) from ${table} where store = '${name}' and ${where})`;
  const query = `select ${sum("1", "queue")} as queued, ${sum("1", "results", "state = 'failed'")} as dead,
    ${sum("bytes", "queue")} + ${sum("bytes", "results", "state = 'failed'")} as call_bytes,
    ${sum("bytes", "results", "state <> 'failed'")} as result_bytes, ${sum("bytes", "logs")} as log_bytes`;
  await stores.write(name, async ({ db, totals }) =>
    expect(totals).toMatchObject((await sql.raw<object>(query).execute(db)).rows[0]!),
  );
}

async function copy(from: Store, to: Store, name: string) {
  for (const table of TABLES)
    for (let request: RequestOf<"exportRows"> = { table }; ;) {
      const { rows, next } = JSON.parse(JSON.stringify(await from.exportRows(name, request))) as Awaited<
        ReturnType<Store["exportRows"]>
      >;
      if (!next) break;
      await to.importRows(name, { table, rows });
      request = { table, after: next };
    }
}

for (const [kind, newDatabase] of Object.entries(DATABASES))
  describe.skipIf(kind === "PostgreSQL" && !postgres)(kind, () => {
    const start = async (leaseMs?: number) => startStore(await (await newDatabase())(), leaseMs);

    test("a call is delivered once, and only its own store has its result", async () => {
      const store = await start();
      store.router.respond = () => responding(201, "done");
      const id = await store.accept("a", callOf("f:f-v2", "hello"));
      await reaches(store, "a", id, "succeeded");
      expect(store.attempts.map(bodyOf)).toEqual(["hello"]);
      expect(await store.getInvocation("a", { id })).toMatchObject({
        function: "f",
        qualifier: "f-v2",
        attempts: 1,
        request: undefined,
        response: { status: 201, body: btoa("done") },
      });
      expect([await store.getInvocation("b", { id }), await store.cancel("b", { id })]).toEqual([
        null,
        { count: 0 },
      ]);
    });

    test.each([
      [500, 4, "retries exhausted"],
      [429, 4, "retries exhausted"],
      [408, 4, "retries exhausted"],
      [404, 1, "http_4xx"],
    ])("status %i makes a dead letter after %i attempts", async (status, attempts, reason) => {
      const store = await start();
      store.router.respond = () => responding(status);
      const id = await store.accept("a", callOf("f", "", { maxAttempts: 4 }));
      await reaches(store, "a", id, "failed");
      expect(await store.getInvocation("a", { id })).toMatchObject({ attempts, reason });
      expect(store.attempts).toHaveLength(attempts);
    });

    test("a call that the router refuses uses no attempt, and expires at its age", async () => {
      const store = await start();
      store.router.respond = () => ({ result: "notDelivered", cause: "no pod\0" });
      const id = await store.accept("a", callOf("f", "", { maxAttempts: 1, maxAgeMs: 2000 }));
      await reaches(store, "a", id, "failed");
      expect(await store.getInvocation("a", { id })).toMatchObject({
        attempts: 0,
        reason: "expired",
        lastError: "no pod",
      });
      store.router.respond = () => responding(200);
      expect(await store.redrive("a", {})).toEqual({ count: 1 });
      await reaches(store, "a", id, "succeeded");
    });

    test("a destination gets the request and the result, and a chain ends at depth 3", async () => {
      const store = await start();
      store.router.respond = () => responding(200, "out");
      const chain = (n: number): object =>
        n ? { onSuccess: { function: "next", policy: policyWith(chain(n - 1)) } } : {};
      const id = await store.accept("a", callOf("f", "in", chain(6)));
      await isDrained(store, "a");
      expect(store.attempts.map(({ depth }) => depth)).toEqual([0, 1, 2, 3]);
      expect(JSON.parse(bodyOf(store.attempts[1]!))).toEqual({
        version: "1.0",
        requestContext: {
          invocationId: `asyncinv/${id}`,
          functionRef: "a/f",
          condition: "Success",
          attempts: 1,
          depth: 0,
        },
        requestPayload: btoa("in"),
        responseContext: { statusCode: 200 },
        responsePayload: btoa("out"),
      });
    });

    test("a deduplication key holds within one store, while its call has not finished", async () => {
      const store = await start();
      const call = callOf("f", "", {}, { dedup: "k", runAt: Date.now() + HOUR });
      const [first, second] = await store.enqueue("a", { calls: [call, call] });
      const id = await store.accept("a", call);
      expect([first, second]).toEqual([{ id }, { id }]);
      expect(await store.accept("b", call)).not.toBe(id);
      await store.cancel("a", { id });
      expect(await store.accept("a", call)).not.toBe(id);
      expect(store.attempts).toEqual([]);
    });

    test("a delayed call starts no earlier than it is due", async () => {
      const store = await start();
      let startedAt = 0;
      store.router.respond = () => ((startedAt = Date.now()), responding(200));
      const runAt = Date.now() + 700;
      await reaches(store, "a", await store.accept("a", callOf("f", "", {}, { runAt })), "succeeded");
      expect(startedAt).toBeGreaterThanOrEqual(runAt);
    });

    test("calls over a budget are refused, and old results make room for new ones", async () => {
      const store = await start();
      store.settings.set("a", { budget: { queuedCalls: 2, storeBytes: 20_000 } });
      const waiting = (body = "") => callOf("f", body, {}, { runAt: Date.now() + HOUR });
      const answers = await store.enqueue("a", {
        calls: [waiting("x".repeat(9000)), waiting(), waiting(), waiting()],
      });
      expect(answers.map((each) => ("id" in each ? "accepted" : each.overBudget))).toEqual([
        "storeBytes",
        "accepted",
        "accepted",
        "queuedCalls",
      ]);
      store.settings.set("a", { budget: { storeBytes: 20_000 } });
      for (let i = 0; i < 20; i++)
        await reaches(store, "a", await store.accept("a", callOf("f")), "succeeded");
      expect(store.stores.totals.get("a")!.result_bytes).toBeLessThanOrEqual(5000);
      await expectRightTotals(store, "a");
    });

    test("a function that never responds holds up neither another function nor another tenant", async () => {
      const store = await start();
      store.router.respond = ({ target }, signal) =>
        target === "stuck" ? untilAborted(signal) : responding(200);
      for (let i = 0; i < 4; i++)
        await store.enqueue("a", { calls: Array.from({ length: 250 }, () => callOf("stuck")) });
      for (const name of ["a", "b"])
        await reaches(store, name, await store.accept(name, callOf("quick")), "succeeded");
      expect(store.attempts.filter(({ target }) => target === "stuck")).toHaveLength(64);
    });

    test("a call may outlast its lease, and cancelling it aborts the attempt", async () => {
      const store = await start(150);
      let isAborted = false;
      store.router.respond = (_, signal) => untilAborted(signal).finally(() => (isAborted = true));
      const id = await store.accept("a", callOf("f"));
      const leaseEnd = () =>
        store.stores.read("a", (db) => db.selectFrom("queue").select("run_at").executeTakeFirstOrThrow());
      await eventually(async () =>
        expect((await leaseEnd())!.run_at).toBeGreaterThan(store.attempts[0]!.run_at + 500),
      );
      expect(await store.cancel("a", { id })).toEqual({ count: 1 });
      await eventually(() => expect(isAborted && store.stores.dispatcherOf("a").isIdle).toBe(true));
      expect([await store.stateOf("a", id), store.attempts.length]).toEqual(["cancelled", 1]);
    });

    test("after a crash, a running call is sent again, or is a dead letter if that was its last attempt", async () => {
      const open = await newDatabase();
      const crashed = await startStore(await open(), 300);
      crashed.router.respond = (_, signal) => untilAborted(signal);
      const [again, last] = [
        await crashed.accept("a", callOf("f")),
        await crashed.accept("a", callOf("f", "", { maxAttempts: 1 })),
      ];
      crashed.stores.dispatcherOf("a").stop();
      await crashed.close();
      const store = await startStore(await open());
      await isDrained(store, "a");
      expect(await store.getInvocation("a", { id: again })).toMatchObject({
        state: "succeeded",
        attempts: 2,
      });
      expect(await store.getInvocation("a", { id: last })).toMatchObject({
        attempts: 1,
        reason: "retries exhausted (lease expired)",
      });
    });

    test("lists have pages and filters, and a purge deletes only what it selects", async () => {
      const store = await start();
      store.router.respond = () => responding(400);
      await store.enqueue("a", {
        calls: Array.from({ length: 120 }, (_, i) => callOf(i % 2 ? "odd" : "even")),
      });
      await reaches(store, "b", await store.accept("b", callOf("odd")), "failed");
      await isDrained(store, "a");
      const first = await store.listInvocations("a", { state: "failed", function: "odd", limit: 50 });
      const rest = await store.listInvocations("a", { function: "odd", limit: 50, after: first.at(-1)!.id });
      expect(new Set([...first, ...rest].map(({ id }) => id)).size).toBe(60);
      expect(await store.purge("a", { ids: [] })).toEqual({ count: 0 });
      expect(await store.purge("a", { function: "odd" })).toEqual({ count: 60 });
      expect((await store.listStores("", {})).map(({ deadLetters }) => deadLetters)).toEqual([60, 1]);
    });

    test("results, logs and dead letters each expire after their own retention", async () => {
      const store = await start();
      store.router.respond = (row) => responding(Number(bodyOf(row)));
      const ids = [await store.accept("a", callOf("f", "200")), await store.accept("a", callOf("f", "400"))];
      await store.appendLog("a", {
        source: "s",
        pod: "p",
        functions: ["f"],
        lines: [lineAt(Date.now(), "x")],
      });
      await isDrained(store, "a");
      const keptAfter = async (ms: number) => {
        await later(store, "a", ms);
        const { lines } = await store.readLog("a", { function: "f", tailLines: 9 });
        return [await store.stateOf("a", ids[0]!), lines[0]?.text, await store.stateOf("a", ids[1]!)];
      };
      expect(await keptAfter(23 * HOUR)).toEqual(["succeeded", "x", "failed"]);
      expect(await keptAfter(6 * DAY)).toEqual([undefined, "x", "failed"]);
      expect(await keptAfter(13 * DAY)).toEqual([undefined, undefined, "failed"]);
      expect(await keptAfter(15 * DAY)).toEqual([undefined, undefined, undefined]);
      await expectRightTotals(store, "a");
    });

    test("a log that is sent twice is stored once, and a search merges pods in order", async () => {
      const store = await start();
      const t = Date.now();
      for (let i = 0; i < 40; i++) {
        const chunk = {
          source: `s${i % 2}`,
          pod: `p${i % 2}`,
          functions: ["f", "g"],
          version: `f-v${i % 2}`,
        };
        await store.appendLog("a", {
          ...chunk,
          lines: [i - 2, i].filter((n) => n >= 0).map((n) => lineAt(t + n, `[r${n % 10}] 100% é ${n}`)),
        });
      }
      const numbers = async (request: Partial<RequestOf<"readLog">>) =>
        (await store.readLog("a", { function: "f", tailLines: 100, ...request })).lines.map(({ text }) =>
          Number(text.split(" ")[3]),
        );
      expect(await numbers({})).toEqual([...Array(40).keys()]);
      expect(await numbers({ tailLines: 3 })).toEqual([37, 38, 39]);
      expect(await numbers({ requestId: "r3" })).toEqual([3, 13, 23, 33]);
      expect(await numbers({ grep: "% é 3", since: t + 36, versions: ["f-v0"] })).toEqual([36, 38]);
      expect(await numbers({ function: "ff" })).toEqual([]);
    });

    test("usage is counted once however often it is sent, and compaction keeps its sums for 13 months", async () => {
      const store = await start();
      for (const records of [
        [usage("r1", 3), usage("r1", 5)],
        [usage("r1", 4), usage("r2", 2)],
        [usage("r1", 1, THIS_HOUR - HOUR)],
      ])
        await store.recordUsage("a", { records });
      const expected = [{ ...noUsage(), tenant: "a", calls: 8, podSeconds: 4 }];
      expect(await store.readUsage("", ALL_TIME)).toEqual(expected);
      await later(store, "a", 390 * DAY);
      await store.recordUsage("a", { records: [usage("r1", 5)] });
      expect(await store.readUsage("a", ALL_TIME)).toEqual(expected);
      expect(
        await store.readUsage("a", { ...ALL_TIME, from: THIS_HOUR, byHour: true, byFunction: true }),
      ).toMatchObject([{ hour: THIS_HOUR, function: "f", calls: 7 }]);
      await later(store, "a", 430 * DAY);
      expect(await store.readUsage("a", ALL_TIME)).toEqual([]);
    });

    test("a store follows its tenant's identity: it is merged, kept from the next tenant, and purged", async () => {
      const store = await start();
      const [first, second] = ["0".repeat(12), "1".repeat(12)];
      const entry = (since: number) => ({ at: since, since, uid: `${since}`, ids: [] });
      const id = await store.accept("a", callOf("f", "", {}, { runAt: Date.now() + HOUR }));
      store.identities.set("a", { [first]: entry(1), [second]: entry(2) });
      await followIdentity(store.stores, "a", silentLogger);
      expect([
        await store.stateOf(`a.${first}`, id),
        await store.stateOf(store.stores.currentOf("a"), id),
      ]).toEqual(["queued", undefined]);
      const ofFormer = await store.accept(`a.${first}`, callOf("f"));
      await reaches(store, `a.${second}`, await store.accept(`a.${second}`, callOf("f")), "succeeded");
      expect(await store.stateOf(`a.${first}`, ofFormer)).toBe("queued");
      store.identities.set("a", { [first]: { ...entry(1), purge: "requested" }, [second]: entry(2) });
      await followIdentity(store.stores, `a.${first}`, silentLogger);
      expect(await store.stores.database.names()).toEqual([`a.${second}`]);
    });

    test("an export moves into the other database and back, and importing it twice adds nothing", async () => {
      const [store, other, back] = [
        await start(),
        await startStore(
          await (
            await DATABASES[postgres && kind === "SQLite" ? "PostgreSQL" : "SQLite"]()
          )(),
        ),
        await start(),
      ];
      store.router.respond = (row) => responding(Number(bodyOf(row)), "result");
      await store.enqueue("a", { calls: [callOf("f", "200"), callOf("f", "400")] });
      await isDrained(store, "a");
      const waiting = (size: number) => callOf("f", "x".repeat(size), {}, { runAt: Date.now() + HOUR });
      for (const size of [1, 1, 1, 20_000])
        await store.enqueue("a", { calls: Array.from({ length: 200 }, () => waiting(size)) });
      await store.appendLog("a", {
        source: "s",
        pod: "p",
        functions: ["f"],
        lines: [lineAt(Date.now(), "x")],
      });
      await store.recordUsage("a", { records: [usage("r", 3)] });
      for (const [from, to] of [
        [store, other],
        [store, other],
        [other, back],
      ] as const)
        await copy(from, to, "a");
      const contents = async (each: Store) => [
        await each.listInvocations("a", { limit: 1000 }),
        await each.readLog("a", { function: "f", tailLines: 9 }),
        await each.readUsage("a", ALL_TIME),
        await each.listStores("", {}),
      ];
      expect(await contents(back)).toEqual(await contents(store));
      await expectRightTotals(other, "a");
      await expect(back.importRows("a", { table: "queue", rows: [{ id: "x" }] })).rejects.toThrow(
        "The field id",
      );
    });

    test("whatever the functions do, each call ends once and the totals stay right", async () => {
      const store = await start();
      let run = 0;
      const plans = fc.array(
        fc.record({
          statuses: fc.array(fc.constantFrom(200, 400, 500, 0), { minLength: 3, maxLength: 3 }),
          cancels: fc.boolean(),
        }),
        { minLength: 1, maxLength: 30 },
      );
      store.router.respond = (row) => {
        const status = (JSON.parse(bodyOf(row)) as number[])[row.attempts - 1];
        return status ? responding(status) : { result: "unknown", cause: "reset" };
      };
      const holds = async (calls: { statuses: number[]; cancels: boolean }[]) => {
        const name = `t${++run}`;
        const ids = await Promise.all(
          calls.map(({ statuses }) => store.accept(name, callOf("f", JSON.stringify(statuses)))),
        );
        const cancelled = await Promise.all(
          ids.map(async (id, i) => calls[i]!.cancels && (await store.cancel(name, { id })).count > 0),
        );
        await isDrained(store, name);
        const expected = calls.map(({ statuses }, i) =>
          cancelled[i]
            ? "cancelled"
            : statuses.find((each) => each === 200 || each === 400) === 200
              ? "succeeded"
              : "failed",
        );
        expect(await Promise.all(ids.map((id) => store.stateOf(name, id)))).toEqual(expected);
        await expectRightTotals(store, name);
      };
      await fc.assert(fc.asyncProperty(plans, holds), { seed: 1, numRuns: 10 });
    });

    test("a schema from a later release is refused", async () => {
      const open = await newDatabase();
      const store = await startStore(await open());
      await store.stores.write("a", ({ db }) =>
        sql`insert into kysely_migration values ('9999', '2999-01-01')`.execute(db),
      );
      await store.close();
      const use = async () => {
        const database = await open();
        await database.use("a", () => Promise.resolve()).finally(() => database.close());
      };
      await expect(use()).rejects.toThrow("A later release");
    });
  });

describe("SQLite's volume", () => {
  const waiting = () => callOf("f", "", {}, { runAt: Date.now() + HOUR });

  test("a copy that was made while the store ran is restored from its snapshots, and a crash loses nothing", async () => {
    const [dir, backup, moved] = [newVolume(), newVolume(), newVolume()];
    const store = await startStore(await openSqlite(dir));
    const before = await store.accept("a", waiting());
    expect(await store.snapshot("", {})).toEqual({ count: 1 });
    const after = await store.accept("a", waiting());
    cpSync(dir, backup, { recursive: true });
    writeFileSync(join(backup, "live", "a.db"), "torn");
    const restored = await startStore(await openSqlite(backup));
    expect([await restored.stateOf("a", before), await restored.stateOf("a", after)]).toEqual([
      "queued",
      undefined,
    ]);

    // The files of a crash are those of a running store, with the marker itself and no copy of it.
    cpSync(dir, moved, { recursive: true });
    renameSync(join(dir, "running"), join(moved, "running"));
    expect(await (await startStore(await openSqlite(moved))).stateOf("a", after)).toBe("queued");
  });

  test("a copy of a stopped store has everything, and a purged store leaves no file", async () => {
    const [dir, backup] = [newVolume(), newVolume()];
    const store = await startStore(await openSqlite(dir));
    await store.accept("gone", waiting());
    await store.snapshot("", {});
    await store.stores.drop("gone");
    const id = await store.accept("a", waiting());
    await store.close();
    cpSync(dir, backup, { recursive: true });
    expect(readdirSync(backup, { recursive: true }).join()).not.toContain("gone");
    expect(await (await startStore(await openSqlite(backup))).stateOf("a", id)).toBe("queued");
  });

  test("more stores than open files all work, and a damaged file stops no other", async () => {
    const dir = newVolume();
    const store = await startStore(await openSqlite(dir));
    const names = Array.from({ length: 80 }, (_, i) => `t${i}`);
    const ids = await Promise.all(names.map((name) => store.accept(name, waiting())));
    await store.close();
    writeFileSync(join(dir, "live", "t0.db"), "x".repeat(9000));
    const next = await startStore(await openSqlite(dir));
    await expect(next.stateOf("t0", ids[0]!)).rejects.toThrow("not a database");
    for (const [i, name] of names.entries())
      if (i > 0) expect(await next.stateOf(name, ids[i]!)).toBe("queued");
  });
});

test.runIf(postgres)(
  "two replicas deliver each call once, and go on after PostgreSQL has crashed",
  async () => {
    const open = await DATABASES.PostgreSQL();
    const replicas = await Promise.all([open().then(startStore), open().then(startStore)]);
    const send = (store: Store, from: number) =>
      store.enqueue("a", { calls: Array.from({ length: 200 }, (_, i) => callOf("f", `${from + i}`)) });
    const delivered = () => replicas.flatMap(({ attempts }) => attempts.map(bodyOf));
    await Promise.all(replicas.map((store, i) => send(store, i * 200)));
    await eventually(async () => expect(await replicas[0].listStores("", {})).toMatchObject([{ queued: 0 }]));
    expect([delivered().length, new Set(delivered()).size]).toEqual([400, 400]);

    await send(replicas[0], 400);
    await postgres!.crash();
    await expect(send(replicas[1], 1000)).rejects.toThrow();
    await postgres!.start();
    await eventually(async () =>
      expect(await replicas[0].listStores("", {})).toMatchObject([{ queued: 0, deadLetters: 0 }]),
    );
    expect(new Set(delivered()).size).toBe(600);
  },
);

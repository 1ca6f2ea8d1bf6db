import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { TimeTrigger } from "../../api/kinds.ts";
import { silentLogger as log } from "../../base/log.ts";
import { linkedAbortController, MINUTE, SECOND, sleepOrAbort, whenAborted } from "../../base/time.ts";
import type { Stored } from "../../kube/objects.ts";
import type { InvokeOutcome, InvokeRequest } from "../../invoke/request.ts";
import { runAttempts, type RetryOptions } from "../../invoke/retry.ts";
import { TimerScheduler } from "./scheduler.ts";

// Vitest's fake timers do not cover this module.
vi.mock("node:timers/promises", () => ({
  setTimeout: (ms: number, _: unknown, { signal }: { signal?: AbortSignal }) =>
    new Promise((resolve) => {
      setTimeout(resolve, signal?.aborted ? 0 : ms);
      signal?.addEventListener("abort", resolve);
    }),
}));

const COMPLETED: InvokeOutcome = { result: "completed", status: 200, headers: {}, body: Buffer.alloc(0) };

let claimed: number | undefined;
/** The seconds of the ticks that were delivered. */
let fired: number[];
/** The seconds at which the pool was woken. */
let woken: number[];
let claimTakesMs: number;
let respond: (options: RetryOptions) => Promise<InvokeOutcome>;

beforeEach(() => {
  vi.useFakeTimers({ now: 0 });
  woken = [];
  [claimed, fired, claimTakesMs, respond] = [undefined, [], 10, () => Promise.resolve(COMPLETED)];
});
afterEach(() => void vi.useRealTimers());

const advanceSeconds = (seconds: number) => vi.advanceTimersByTimeAsync(seconds * SECOND);

function leader(cron: string, fissionTimerSeenAt?: number) {
  const timers = new TimerScheduler({
    log,
    invoker: {
      wake: () => Promise.resolve(void woken.push(Math.floor(Date.now() / SECOND))),
      invoke({ headers }: InvokeRequest, options: RetryOptions) {
        fired.push(Date.parse(headers["X-Cladding-Scheduled-Time"]!) / SECOND);
        return runAttempts(() => respond(options), options);
      },
    },
    async claim(until) {
      const before = claimed;
      if (claimTakesMs === Infinity) throw new Error("the API server is away");
      claimed = Math.max(claimed ?? 0, until);
      await sleepOrAbort(claimTakesMs);
      return before;
    },
  });
  const leaderSignal = linkedAbortController();
  const run = linkedAbortController(leaderSignal.signal);
  const metadata = { namespace: "a", name: "t", creationTimestamp: new Date(0).toISOString() };
  const trigger = { metadata, spec: { cron } } as Stored<TimeTrigger>;
  void timers.run({
    trigger,
    target: metadata,
    log,
    signal: run.signal,
    report: vi.fn(),
    recordOutcome: vi.fn(),
    recordDelivery: vi.fn(),
  });
  void timers.onStartedLeading(leaderSignal.signal, fissionTimerSeenAt);
  return { resign: () => leaderSignal.abort(), remove: () => run.abort() };
}

test("two replicas that both act as the leader fire each tick once", async () => {
  leader("@every 2s");
  leader("@every 2s");
  await advanceSeconds(8.5);
  expect(fired).toEqual([2, 4, 6, 8]);
});

test("a new leader fires the ticks that were missed, and a tick that was claimed as leadership ended is still delivered", async () => {
  claimTakesMs = 500;
  const first = leader("@every 2s");
  await advanceSeconds(4.2);
  first.resign();
  await advanceSeconds(5);
  expect(fired).toEqual([2, 4]);
  leader("@every 2s");
  await advanceSeconds(3.5);
  expect(fired).toEqual([2, 4, 6, 8, 10, 12]);
});

test.each([
  ["@every 100s", [70, 170]],
  ["@every 20s", []],
])("with %s, the pool is woken at the seconds %j", async (cron, seconds) => {
  leader(cron);
  await advanceSeconds(210);
  expect(woken).toEqual(seconds);
});

test("ticks wait for the API server to come back", async () => {
  leader("@every 2s");
  await advanceSeconds(2.5);
  claimTakesMs = Infinity;
  await advanceSeconds(4);
  expect(fired).toEqual([2]);
  claimTakesMs = 10;
  await advanceSeconds(1);
  expect(fired).toEqual([2, 4, 6]);
});

test.each([
  ["@every 20s", 5, [260, 280, 300]],
  ["@every 4m", 7, [240]],
  ["@every 1h", 69, [3600]],
  ["@every 1h", 71, []],
])(
  "%s, after %d minutes with no leader, fires only the ticks that are not too late: %j",
  async (cron, minutes, expected) => {
    claimed = 0;
    vi.setSystemTime(minutes * MINUTE);
    leader(cron);
    await advanceSeconds(1.5);
    expect(fired).toEqual(expected);
  },
);

test.each([
  ["the first leader ever", undefined, undefined, [12]],
  ["the first leader after Fission", undefined, 7 * SECOND, [8, 10, 12]],
  ["the first leader after Fission and a rollback", 0, 7 * SECOND, [8, 10, 12]],
])("%s repeats no tick from before it led", async (_, before, fissionTimerSeenAt, expected) => {
  claimed = before;
  vi.setSystemTime(11 * SECOND);
  leader("@every 2s", fissionTimerSeenAt);
  await advanceSeconds(1.5);
  expect(fired).toEqual(expected);
});

test("a slow function's calls do not overlap, and it does not fall further and further behind", async () => {
  respond = () => sleepOrAbort(45 * SECOND).then(() => COMPLETED);
  leader("@every 10s");
  await advanceSeconds(200);
  expect(fired).toEqual([10, 20, 50, 90, 140]);
});

test("a trigger that is deleted is not called for the ticks that were waiting", async () => {
  respond = ({ stopSignal }) => whenAborted(stopSignal).then(() => ({ result: "notDelivered", cause: "" }));
  const { remove } = leader("@every 1s");
  await advanceSeconds(5);
  remove();
  await advanceSeconds(100);
  expect(fired).toEqual([1]);
});

test("a deleted trigger is not called when leadership ends afterwards", async () => {
  respond = () => sleepOrAbort(10 * SECOND).then(() => COMPLETED);
  const { remove, resign } = leader("@every 1s");
  await advanceSeconds(5);
  remove();
  resign();
  await advanceSeconds(100);
  expect(fired).toEqual([1]);
});

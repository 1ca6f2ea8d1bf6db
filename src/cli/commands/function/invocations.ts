/** The `clad function invocations` and `clad function dlq` commands, which manage async calls and dead letters. */

import { InvalidArgumentError } from "commander";
import { qualifiedName } from "../../../api/function-target.ts";
import { STATES, withReadableBody, type Invocation } from "../../../api/invocations.ts";
import type { RequestOf } from "../../../api/store-requests.ts";
import { UserError } from "../../../base/errors.ts";
import { connectToStore, type StoreAccess } from "../../client/store.ts";
import { checkedName, type Session } from "../../framework/context.ts";
import {
  action,
  integer,
  list,
  oneOf,
  required,
  text,
  toggle,
  unlisted,
  type Flag,
  type Group,
} from "../../framework/flags.ts";
import { fieldTable, OUTPUT, printData, table } from "../../output/printers.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { requireTenant } from "../../resources/crud.ts";
import { counted } from "../../../base/data.ts";

const ID: Flag<string> = {
  ...text("the id of the call"),
  parse(value) {
    // An id that was cut from a response's headers can end with a carriage return.
    if (/^(asyncinv\/)?[0-9a-f]{32}$/.test(value.trim())) return value.trim();
    throw new InvalidArgumentError(
      "Give the invocationId of a 202 response: asyncinv/ and 32 hexadecimal digits.",
    );
  },
};

const FUNCTION = { name: text("select only the calls of this function") };
const LIMIT = { limit: integer("the most calls to list (default 100)") };
const QUEUE = { queue: unlisted(oneOf(["asyncinv", "mq-egress-kafka"], "")) };

async function storeOf(session: Session): Promise<StoreAccess> {
  const connection = await session.connect();
  await requireTenant(connection);
  return connectToStore(connection);
}

function filterOf({ name, queue }: { name?: string; queue?: string }) {
  return {
    function: name && checkedName(name, "function name"),
    topics: queue === undefined ? undefined : queue !== "asyncinv",
  };
}

async function printCalls(
  store: StoreAccess,
  filter: Omit<RequestOf<"listInvocations">, "limit">,
  { limit = 100, output }: { limit?: number; output?: string },
): Promise<void> {
  const calls: Invocation[] = [];
  for (let isMore = true; isMore && calls.length <= limit;) {
    const pageSize = Math.min(limit + 1 - calls.length, 1000);
    const page = await store("listInvocations", { ...filter, limit: pageSize, after: calls.at(-1)?.id });
    calls.push(...page);
    isMore = page.length === pageSize;
  }
  const shown = calls.slice(0, limit);
  if (calls.length > limit) warnOnce(`These are the newest ${limit}. --limit sets that number.`);
  if (await printData(shown, output)) return;
  if (calls.length === 0)
    return warnOnce(filter.state === "failed" ? "No dead letters found." : "No calls found.");
  const isWide = output === "wide";
  const rows = shown.map((call) => [
    ...[call.id, targetOf(call), call.state, String(call.attempts), call.enqueuedAt, call.reason ?? "-"],
    ...(isWide ? [call.route ?? "-", call.lastError ?? "-"] : []),
  ]);
  print(
    table([
      [
        "ID",
        "FUNCTION",
        "STATE",
        "ATTEMPTS",
        "ACCEPTED",
        "REASON",
        ...(isWide ? ["ROUTE", "LAST ERROR"] : []),
      ],
      ...rows,
    ]),
  );
}

function targetOf({ function: fn, qualifier, topic }: Invocation): string {
  return topic ? `${fn} (to topic ${topic})` : qualifiedName(fn, qualifier);
}

async function mustGetCall(store: StoreAccess, id: string) {
  const call = await store("getInvocation", { id });
  if (call) return call;
  throw new UserError(
    "This tenant has no call with this id. Check -n. A finished call is deleted after the tenant's retention.",
  );
}

const show = action({
  names: ["show"],
  summary: "show an async call, with its request or its result",
  arguments: ["id"],
  flags: { id: required(ID), ...OUTPUT, ...QUEUE },
  async run({ id, output }, session) {
    const { request, response, policy, ...call } = await mustGetCall(await storeOf(session), id);
    const bodies = {
      request: request && withReadableBody(request),
      response: response && withReadableBody(response),
    };
    if (await printData({ ...call, policy, ...bodies }, output)) return;
    const fields = fieldTable({
      Id: call.id,
      Function: targetOf(call),
      Route: call.route,
      State: call.state,
      Reason: call.reason,
      Attempts: policy ? `${call.attempts} of ${policy.maxAttempts}` : call.attempts,
      Accepted: call.enqueuedAt,
      "Next attempt": call.nextAttemptAt,
      Finished: call.finishedAt,
      "Last error": call.lastError,
      Request: request && `${request.method} ${request.path}${request.query}`,
      Response:
        response && `${response.status}${response.truncated ? ", with only the start of its body kept" : ""}`,
    });
    print(fields);
    for (const [name, message] of Object.entries(bodies)) {
      const body =
        message && ("body" in message ? message.body : 'It is not text. "-o json" has it in base64.');
      if (body) print(`\nBody of the ${name}:\n${body}`);
    }
  },
});

const listCalls = action({
  names: ["list"],
  summary: "list async calls, newest first",
  flags: { ...FUNCTION, state: oneOf(STATES, "list only the calls in this state"), ...LIMIT, ...OUTPUT },
  run: async (flags, session) =>
    printCalls(await storeOf(session), { ...filterOf(flags), state: flags.state }, flags),
});

const cancel = action({
  names: ["cancel"],
  summary: "cancel an async call that waits or runs; a running attempt may still finish its work",
  arguments: ["id"],
  flags: { id: required(ID) },
  async run({ id }, session) {
    const store = await storeOf(session);
    const { count } = await store("cancel", { id });
    const { state } = count > 0 ? { state: "cancelled" } : await mustGetCall(store, id);
    if (state !== "cancelled")
      throw new UserError(`The call has ${state} already, so it cannot be cancelled.`);
    print(`Call "${id}" cancelled`);
  },
});

const listDeadLetters = action({
  names: ["list"],
  summary: "list dead letters, newest first",
  flags: { ...FUNCTION, ...LIMIT, ...OUTPUT, ...QUEUE },
  run: async (flags, session) =>
    printCalls(await storeOf(session), { ...filterOf(flags), state: "failed" }, flags),
});

const IDS = { id: list({ ...ID, help: "select the dead letter with this id" }) };

const redrive = action({
  names: ["redrive"],
  summary: "queue dead letters again, with new attempts and a new age",
  flags: {
    ...IDS,
    all: toggle("select all of the tenant's dead letters, or with --name, of one function"),
    ...FUNCTION,
    ...QUEUE,
  },
  async run(flags, session) {
    if (!flags.id === !flags.all) throw new UserError("Give --id or --all.");
    report(
      "redriven",
      await (
        await storeOf(session)
      )("redrive", { ...filterOf(flags), ids: flags.id }),
      flags.id,
    );
  },
});

const purge = action({
  names: ["purge"],
  summary: "delete the tenant's dead letters, or those that the flags select",
  flags: { ...IDS, ...FUNCTION, ...QUEUE },
  async run(flags, session) {
    report(
      "purged",
      await (
        await storeOf(session)
      )("purge", { ...filterOf(flags), ids: flags.id }),
      flags.id,
    );
  },
});

function report(done: string, { count }: { count: number }, ids: string[] = []): void {
  print(`${counted(count, "dead letter")} ${done}`);
  if (count < new Set(ids).size)
    throw new UserError('Not every id is that of a dead letter. See "clad fn dlq list".');
}

export const invocationGroups: Group[] = [
  {
    names: ["invocations", "invocation"],
    summary: "list, show and cancel async calls",
    actions: [listCalls, show, cancel],
  },
  {
    names: ["dlq"],
    summary: "manage dead letters, which are async calls that have failed for good",
    actions: [listDeadLetters, show, redrive, purge],
  },
];

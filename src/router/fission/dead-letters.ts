/** Serves Fission's API for dead letters, which its CLI uses. With an administrator's key, it covers all tenants. */

import type { IncomingMessage } from "node:http";
import type { Invocation, InvocationDetails } from "../../api/invocations.ts";
import { parseStoreName, type StoreClient } from "../../api/store-protocol.ts";
import { compareText, isRecord } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";

interface Caller {
  client: StoreClient;
  tenant?: string;
  currentStore: (namespace: string) => string;
  body: unknown;
  query: URLSearchParams;
}

/** Whether each of Fission's queues holds results on their way to a topic. */
const QUEUES = new Map([
  ["asyncinv", false],
  ["mq-egress-kafka", true],
]);

interface Scope extends Caller {
  stores: string[];
  topics: boolean;
}

export function deadLetterEndpoints(authenticate: (request: IncomingMessage) => Promise<Caller>) {
  const endpoint = (
    method: string,
    name: string,
    handle: (scope: Scope) => Promise<unknown>,
  ): [string, (request: IncomingMessage) => Promise<unknown>] => [
    `/v1/async/dlq/${name}`,
    async (request) => {
      if (request.method !== method) throw new HttpError(405, `Use ${method}.`);
      return handle(await scopeOf(await authenticate(request)));
    },
  ];
  return [
    endpoint("GET", "list", list),
    endpoint("GET", "show", show),
    endpoint("POST", "redrive", (scope) => {
      const ids = isRecord(scope.body) ? scope.body.ids : undefined;
      if (!Array.isArray(ids) || ids.length === 0)
        throw new HttpError(400, "The body must list the ids in ids.");
      return countOver(scope, "redrive", ids.map(String));
    }),
    endpoint("POST", "purge", (scope) => countOver(scope, "purge")),
  ];
}

async function scopeOf(caller: Caller): Promise<Scope> {
  const { client, tenant, currentStore, query } = caller;
  const topics = QUEUES.get(query.get("queue") || "asyncinv");
  if (topics === undefined) throw new HttpError(400, `?queue= must be ${[...QUEUES.keys()].join(" or ")}.`);
  const namespace = tenant ?? query.get("namespace");
  if (namespace) return { ...caller, topics, stores: [currentStore(namespace)] };
  const stores = (await client("listStores", undefined, {})).filter(
    (each) => each.isCurrent && each.deadLetters > 0,
  );
  return { ...caller, topics, stores: stores.map(({ name }) => name) };
}

async function list({ client, stores, topics, query }: Scope) {
  const limit = Math.min(Math.max(Math.floor(Number(query.get("limit"))), 0) || 100, 1000);
  const request = {
    state: "failed",
    topics,
    limit,
    oldestFirst: true,
    after: query.get("token") || undefined,
  } as const;
  const found = [];
  for (const store of stores)
    found.push(...(await client("listInvocations", store, request)).map((call) => messageOf(store, call)));
  const messages = found.sort((a, b) => compareText(a.id, b.id)).slice(0, limit);
  return { messages, nextToken: messages.length === limit ? messages.at(-1)?.id : undefined };
}

async function show({ client, stores, query }: Scope) {
  const id = query.get("id");
  if (!id) throw new HttpError(400, "Give ?id=.");
  for (const store of stores) {
    const call = await client("getInvocation", store, { id });
    if (call?.state === "failed") return { ...messageOf(store, call), envelope: envelopeOf(store, call) };
  }
  throw new HttpError(404, "No dead letter has this id.");
}

async function countOver({ client, stores, topics }: Scope, operation: "redrive" | "purge", ids?: string[]) {
  let count = 0;
  for (const store of stores) count += (await client(operation, store, { topics, ids })).count;
  return { count };
}

function messageOf(
  store: string,
  { id, function: fn, topic, reason, attempts, enqueuedAt, finishedAt }: Invocation,
) {
  return {
    id,
    namespace: parseStoreName(store).namespace,
    function: fn,
    topic,
    reason,
    attempts,
    enqueuedAt,
    diedAt: finishedAt,
  };
}

function envelopeOf(
  store: string,
  { function: fn, qualifier, request, enqueuedAt, depth }: InvocationDetails,
) {
  const { method, path, query = "", headers = [], body } = request ?? {};
  return {
    version: "1.0",
    namespace: parseStoreName(store).namespace,
    function: fn,
    functionVersion: qualifier,
    method,
    path,
    query: query.slice(1),
    headers: Object.fromEntries(
      headers.flatMap((name, i) => (i % 2 === 0 ? [[name, headers[i + 1]]] : [])),
    ) as object,
    body,
    enqueueTime: enqueuedAt,
    depth,
  };
}

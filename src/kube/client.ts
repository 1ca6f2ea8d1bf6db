import type { Duplex } from "node:stream";
import type { Status } from "kubernetes-types/meta/v1.js";
import { isRecord, parseJson } from "../base/data.ts";
import { isStream, isSuccess, textOf, type HttpResponse, type HttpRequest } from "../base/http-client.ts";
import { lines, MIB, readLimited, TooLargeError } from "../base/streams.ts";
import { SECOND, sleepOrAbort, withDeadline } from "../base/time.ts";
import type { Limiter } from "../base/limiter.ts";
import { VERSION } from "../base/version.ts";
import type { RestConfig } from "./rest-config.ts";
import { Http2Transport } from "./http2-transport.ts";
import { kindOf, type Manifest } from "./kinds.ts";
import { namespaceOf, refOf, type Kind, type KubeObject, type Ref, type Stored } from "./objects.ts";
import type { ConnectionPool, Transport } from "./transport.ts";

/** The API server's refusal, with its own explanation. */
export class ApiError extends Error {
  readonly status: number;
  readonly details: Status["details"];

  constructor(status: number, body: unknown) {
    const { message, details }: Status = isRecord(body) ? body : {};
    super(message ?? `the API server answered ${status}`);
    this.status = status;
    this.details = details;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Server-side apply answers 500 to a field of the wrong name, type or form. */
export function isMalformedApply(error: unknown): error is ApiError {
  return hasStatus(error, 500) && /typed patch object|to proper version/.test(error.message);
}

/** The API server will not have the object as it is, whereas other errors pass by themselves. */
export function isRejectedByApiServer(error: unknown): error is ApiError {
  return hasStatus(error, 400, 403, 422) || isMalformedApply(error);
}

/** For `.catch()`: these statuses become `undefined`, and any other error stays one. */
export function ignoreStatus(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (hasStatus(error, ...statuses)) return undefined;
    throw error;
  };
}

export interface Scope {
  /** Absent means every namespace. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Leaves out everything but `metadata`. It saves traffic and memory, but needs the same rights. */
  metadataOnly?: boolean;
  /** A user to impersonate. */
  as?: string;
}

export interface Snapshot<T> {
  items: T[];
  resourceVersion: string;
}

export interface WatchEvent<T> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: T;
}

interface Page<T> {
  items: T[] | null;
  metadata: { resourceVersion: string; continue?: string };
}

interface Cancellable {
  signal?: AbortSignal;
}

export const FIELD_MANAGER = "cladding";
export const USER_AGENT = `cladding/${VERSION}`;
const REQUEST_DEADLINE_MS = 30 * SECOND;
const THROTTLED_ATTEMPTS = 5;
const LARGEST_ANSWER = 32 * MIB;

export class KubeClient {
  readonly #transport: Transport;
  #onAccessDenied?: (namespace: string) => void;
  #openWatches = 0;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  static connect(cluster: RestConfig): KubeClient {
    return new KubeClient(new Http2Transport(cluster));
  }

  close(): void {
    this.#transport.close();
  }

  get openWatches(): number {
    return this.#openWatches;
  }

  /** Called with the namespace of each request that is answered with 403. */
  onAccessDenied(listener: (namespace: string) => void): void {
    this.#onAccessDenied = listener;
  }

  /** Gives `undefined` for an object that does not exist. */
  get<T extends KubeObject>(
    kind: Kind<T>,
    ref: Ref,
    { signal }: Cancellable = {},
  ): Promise<Stored<T> | undefined> {
    return this.json<Stored<T>>({ target: pathOf(kind, ref), signal }).catch(ignoreStatus(404));
  }

  /** Reads every page. `trim` runs page by page, so that a large list is never held whole. */
  async list<T extends KubeObject>(
    kind: Kind<T>,
    scope: Scope = {},
    options: Cancellable & {
      pageSize?: number;
      limiter?: Limiter;
      transform?: (item: Stored<T>) => Stored<T>;
    } = {},
  ): Promise<Snapshot<Stored<T>>> {
    const { signal, transform = (item) => item, limiter = (work) => work() } = options;
    const headers = headersFor(scope, "PartialObjectMetadataList");
    const items: Stored<T>[] = [];
    for (let token: string | undefined, limit = options.pageSize ?? 500; ;) {
      const target = collectionTarget(kind, scope, { limit, continue: token });
      const page = await limiter(() => this.json<Page<Stored<T>>>({ target, headers, signal })).catch(
        (error: unknown) => {
          // A page is counted in objects, and one namespace's large ones must not stop the list for everyone.
          if (limit === 1 || !(error instanceof TooLargeError)) throw error;
          limit = Math.ceil(limit / 8);
        },
      );
      if (!page) continue;
      items.push(...(page.items ?? []).map(transform));
      token = page.metadata.continue;
      if (!token) return { items, resourceVersion: page.metadata.resourceVersion };
    }
  }

  /** One watch request: it ends when the server closes it, and throws what the server reports. */
  async *watch<T extends KubeObject>(
    kind: Kind<T>,
    scope: Scope,
    options: Cancellable & { resourceVersion: string; timeoutSeconds: number; onOpen?: () => void },
  ): AsyncGenerator<WatchEvent<Stored<T>>> {
    const { signal, onOpen, ...from } = options;
    const target = collectionTarget(kind, scope, { watch: true, allowWatchBookmarks: true, ...from });
    const { body } = await this.stream({
      target,
      headers: headersFor(scope, "PartialObjectMetadata"),
      signal,
    });
    this.#openWatches++;
    body.once("close", () => this.#openWatches--);
    onOpen?.();
    for await (const line of lines(body)) {
      const event = decode(line) as WatchEvent<Stored<T>> | { type: "ERROR"; object: Status };
      if (event.type === "ERROR") throw new ApiError(event.object.code ?? 500, event.object);
      yield event;
    }
  }

  /** With `dryRun`, the object is checked as if it were created, and is not. */
  create<T extends KubeObject>(
    kind: Kind<T>,
    object: NoInfer<T>,
    options: Cancellable & { dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    const target = pathOf(kind, { namespace: namespaceOf(object) });
    return this.#write("POST", target, { body: typed(kind, object), ...options });
  }

  /** Fails with 409 if the object has changed since it was read. */
  update<T extends KubeObject>(
    kind: Kind<T>,
    object: Stored<T>,
    options: Cancellable & { dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    return this.#write("PUT", pathOf(kind, refOf(object)), { body: typed(kind, object), ...options });
  }

  /** A JSON merge patch. A `metadata.resourceVersion` in it makes the write conditional. */
  patch<T extends KubeObject>(
    kind: Kind<T>,
    ref: Ref,
    patch: object,
    { subresource, ...options }: Cancellable & { subresource?: "status"; dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    const type = "application/merge-patch+json";
    return this.#write("PATCH", pathOf(kind, ref, subresource), { body: patch, type, ...options });
  }

  /** Server-side apply: we own the fields given, drop those we gave before, and leave everyone else's. */
  apply<T extends KubeObject>(
    object: Manifest<T>,
    options: Cancellable & { dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    const type = "application/apply-patch+yaml";
    return this.#write("PATCH", pathOf(kindOf(object), refOf(object)), {
      body: object,
      type,
      force: true,
      ...options,
    });
  }

  /** Says whether there was anything to delete. With `uid` or `resourceVersion`, any other version is left alone. */
  async delete(
    kind: Kind,
    ref: Ref,
    {
      signal,
      gracePeriodSeconds,
      ...preconditions
    }: Cancellable & { uid?: string; resourceVersion?: string; gracePeriodSeconds?: number } = {},
  ): Promise<boolean> {
    const body = JSON.stringify({
      gracePeriodSeconds,
      preconditions,
      propagationPolicy: "Background",
    });
    const headers = { "content-type": "application/json" };
    const call = { method: "DELETE", target: pathOf(kind, ref), headers, body, signal };
    return (await this.json(call).catch(ignoreStatus(404, 409))) !== undefined;
  }

  /** Any call that answers with JSON, under a deadline. It waits when the server asks us to slow down. */
  json<T>(call: HttpRequest): Promise<T> {
    return this.#jsonOnce<T>(call).catch(
      (error: unknown) => ignoreStatus(401)(error) ?? this.#jsonOnce<T>(call),
    );
  }

  /** Gets credentials if there are none. A person may take minutes over that, so call it before a deadline starts. */
  async signIn(): Promise<void> {
    await this.#transport.credentials?.current();
  }

  async #jsonOnce<T>(call: HttpRequest): Promise<T> {
    await this.signIn();
    return withDeadline(REQUEST_DEADLINE_MS, call.signal, async (signal) => {
      for (let attempt = 1; ; attempt++) {
        const answer = await this.#sendOnce({ ...call, signal }, "requests");
        const body = await readLimited(answer.body, LARGEST_ANSWER);
        signal.throwIfAborted();
        if (isSuccess(answer)) return decode(body) as T;
        if (answer.status !== 429 || attempt === THROTTLED_ATTEMPTS)
          throw new ApiError(answer.status, parseJson(body));
        await sleepOrAbort((Number(answer.headers["retry-after"]) || 1) * SECOND, signal);
      }
    });
  }

  /** A successful answer that may go on for long, such as a log. */
  async stream(call: HttpRequest): Promise<HttpResponse> {
    const answer = await this.send(call, "watches");
    if (isSuccess(answer)) return answer;
    throw new ApiError(answer.status, parseJson(await textOf(answer)));
  }

  /** The answer as it comes, whatever its status. */
  async send(call: HttpRequest, lane: ConnectionPool = "requests"): Promise<HttpResponse> {
    const answer = await this.#sendOnce(call, lane);
    if (!refusesCredentials(call, answer) || isStream(call.body)) return answer;
    answer.body.resume();
    return this.#sendOnce(call, lane);
  }

  /** Each write is one message, and so is each chunk that is read. `signal` limits the opening alone. */
  async openWebSocket(target: string, protocol: string, signal: AbortSignal): Promise<Duplex> {
    if (!this.#transport.openWebSocket) throw new Error("this client opens no WebSockets");
    return this.#transport.openWebSocket(target, protocol, signal);
  }

  async #sendOnce(call: HttpRequest, lane: ConnectionPool): Promise<HttpResponse> {
    const headers = { "user-agent": USER_AGENT, ...call.headers };
    const sent = await this.#transport.credentials?.current();
    const answer = await this.#transport.send({ ...call, headers }, lane);
    // The token or certificate may have been replaced since we read it.
    if (refusesCredentials(call, answer)) this.#transport.credentials?.forget(sent);
    const namespace = answer.status === 403 && /\/namespaces\/([^/?]+)/.exec(call.target)?.[1];
    if (namespace) this.#onAccessDenied?.(namespace);
    return answer;
  }

  #write<T>(
    method: string,
    path: string,
    write: Cancellable & { body: object; type?: string; force?: true; dryRun?: "All" },
  ) {
    const { body, type = "application/json", signal, ...query } = write;
    const target = withQuery(path, { fieldManager: FIELD_MANAGER, ...query });
    return this.json<T>({
      method,
      target,
      headers: { "content-type": type },
      body: JSON.stringify(body),
      signal,
    });
  }
}

/** Through the API server's proxy, a 401 can be a function's own answer, and its call must not be repeated. */
function refusesCredentials({ target }: HttpRequest, { status }: HttpResponse): boolean {
  return status === 401 && !/^\/api\/v1\/namespaces\/[^/]+\/services\/[^/]+\/proxy\b/.test(target);
}

export function pathOf(kind: Kind, { namespace, name }: Partial<Ref>, subresource?: string): string {
  const root = kind.apiVersion.includes("/") ? "/apis" : "/api";
  const parts = [
    ...(namespace ? ["namespaces", namespace] : []),
    kind.plural,
    ...(name === undefined ? [] : [name]),
  ];
  // An empty name would address the whole collection, and a DELETE of that removes everything in it.
  if (name === "" || parts.some((part) => part === "." || part === "..")) {
    throw new ApiError(400, {
      message: `"${name ?? namespace ?? ""}" is not a valid name for a ${kind.kind}`,
    });
  }
  return [
    root,
    kind.apiVersion,
    ...parts.map(encodeURIComponent),
    ...(subresource ? [subresource] : []),
  ].join("/");
}

export function withQuery(
  path: string,
  query: Record<string, string | number | boolean | undefined>,
): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]): [string, string] => [key, String(value)]));
  return given.length > 0 ? `${path}?${search.toString()}` : path;
}

function collectionTarget(kind: Kind, scope: Scope, query: Parameters<typeof withQuery>[1]): string {
  const { namespace, labelSelector, fieldSelector } = scope;
  return withQuery(pathOf(kind, { namespace }), { labelSelector, fieldSelector, ...query });
}

function headersFor({ metadataOnly, as }: Scope, partialKind: string): Record<string, string> {
  const accept = metadataOnly ? `application/json;as=${partialKind};g=meta.k8s.io;v=v1` : "application/json";
  return { accept, ...(as && { "impersonate-user": as }) };
}

/** Items of a list come without their kind, and a write needs it. */
function typed({ apiVersion, kind }: Kind, object: KubeObject): KubeObject {
  return { ...object, apiVersion, kind };
}

/** `JSON.parse` quotes its input when it fails, and this input can be a Secret. */
function decode(text: string | Buffer): unknown {
  const value = parseJson(text);
  if (value === undefined) throw new Error("the API server's answer was cut off or is not JSON");
  return value;
}

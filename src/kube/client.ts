/**
 * The Kubernetes API client. The official client opens a connection for each watch, and a thousand tenants
 * mean a thousand watches, so this one shares HTTP/2 connections.
 */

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

/** An error response from the API server, with the server's message. */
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

/**
 * Returns whether a server-side apply had a field of the wrong name, type or form. The API server responds
 * 500 to that.
 */
export function isMalformedApply(error: unknown): error is ApiError {
  return hasStatus(error, 500) && /typed patch object|to proper version/.test(error.message);
}

/**
 * Returns whether the API server has rejected the object itself, so that an immediate retry would fail too.
 */
export function isRejectedByApiServer(error: unknown): error is ApiError {
  return hasStatus(error, 400, 403, 422) || isMalformedApply(error);
}

/** Returns a `.catch()` handler that turns these statuses into `undefined`, and rethrows any other error. */
export function ignoreStatus(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (hasStatus(error, ...statuses)) return undefined;
    throw error;
  };
}

/** Selects the objects of a list or a watch. */
export interface Scope {
  /** Default: all namespaces. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Returns only `metadata`. This saves traffic and memory, but needs the same RBAC permissions. */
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
const MAX_RESPONSE_BYTES = 32 * MIB;

export class KubeClient {
  readonly #transport: Transport;
  #onAccessDenied?: (namespace: string) => void;
  #openWatches = 0;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  static connect(config: RestConfig): KubeClient {
    return new KubeClient(new Http2Transport(config));
  }

  close(): void {
    this.#transport.close();
  }

  get openWatches(): number {
    return this.#openWatches;
  }

  /** Sets the function that is called with the namespace of each request that gets a 403. */
  onAccessDenied(listener: (namespace: string) => void): void {
    this.#onAccessDenied = listener;
  }

  /** Returns the object, or `undefined` if it does not exist. */
  get<T extends KubeObject>(
    kind: Kind<T>,
    ref: Ref,
    { signal, metadataOnly }: Cancellable & Pick<Scope, "metadataOnly"> = {},
  ): Promise<Stored<T> | undefined> {
    const headers = headersFor({ metadataOnly }, "PartialObjectMetadata");
    return this.json<Stored<T>>({ target: pathOf(kind, ref), headers, signal }).catch(ignoreStatus(404));
  }

  /**
   * Lists all pages. `transform` runs on each page as it arrives, so that a large list is never in memory in
   * full.
   */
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
          // Retry with a smaller page, so that one namespace's large objects do not stop the list for
          // everyone.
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

  /**
   * Makes one watch request. It ends when the server closes it, and throws if the server sends an error
   * event.
   */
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

  /** Creates an object. With `dryRun`, the API server validates it and stores nothing. */
  create<T extends KubeObject>(
    kind: Kind<T>,
    object: NoInfer<T>,
    options: Cancellable & { dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    const target = pathOf(kind, { namespace: namespaceOf(object) });
    return this.#write("POST", target, { body: typed(kind, object), ...options });
  }

  /** Replaces an object. It fails with 409 if the object has changed since it was read. */
  update<T extends KubeObject>(
    kind: Kind<T>,
    object: Stored<T>,
    options: Cancellable & { dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    return this.#write("PUT", pathOf(kind, refOf(object)), { body: typed(kind, object), ...options });
  }

  /**
   * Sends a JSON merge patch. If the patch has `metadata.resourceVersion`, it applies only to that version.
   */
  patch<T extends KubeObject>(
    kind: Kind<T>,
    ref: Ref,
    patch: object,
    { subresource, ...options }: Cancellable & { subresource?: "status"; dryRun?: "All" } = {},
  ): Promise<Stored<T>> {
    const type = "application/merge-patch+json";
    return this.#write("PATCH", pathOf(kind, ref, subresource), { body: patch, type, ...options });
  }

  /**
   * Does a server-side apply. It sets the given fields, removes those that Cladding applied before, and keeps
   * others.
   */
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

  /**
   * Deletes an object, and returns whether it did. With `uid` or `resourceVersion`, it deletes only that
   * version.
   */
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
    const request = { method: "DELETE", target: pathOf(kind, ref), headers, body, signal };
    return (await this.json(request).catch(ignoreStatus(404, 409))) !== undefined;
  }

  /**
   * Sends a request with a deadline, and returns its JSON body. It retries after a 429, and once after a 401.
   */
  json<T>(request: HttpRequest): Promise<T> {
    return this.#jsonOnce<T>(request).catch(
      (error: unknown) => ignoreStatus(401)(error) ?? this.#jsonOnce<T>(request),
    );
  }

  /**
   * Gets credentials if there are none. An interactive sign-in can take minutes, so call this before a
   * deadline starts.
   */
  async signIn(): Promise<void> {
    await this.#transport.credentials?.current();
  }

  async #jsonOnce<T>(request: HttpRequest): Promise<T> {
    await this.signIn();
    return withDeadline(REQUEST_DEADLINE_MS, request.signal, async (signal) => {
      for (let attempt = 1; ; attempt++) {
        const response = await this.#sendOnce({ ...request, signal }, "requests");
        const body = await readLimited(response.body, MAX_RESPONSE_BYTES);
        signal.throwIfAborted();
        if (isSuccess(response)) return decode(body) as T;
        if (response.status !== 429 || attempt === THROTTLED_ATTEMPTS)
          throw new ApiError(response.status, parseJson(body));
        await sleepOrAbort((Number(response.headers["retry-after"]) || 1) * SECOND, signal);
      }
    });
  }

  /** Returns a long-running response, such as a watch or a log. It throws if the status is not 2xx. */
  async stream(request: HttpRequest): Promise<HttpResponse> {
    const response = await this.send(request, "watches");
    if (isSuccess(response)) return response;
    throw new ApiError(response.status, parseJson(await textOf(response)));
  }

  /** Returns the response, whatever its status. */
  async send(request: HttpRequest, pool: ConnectionPool = "requests"): Promise<HttpResponse> {
    const response = await this.#sendOnce(request, pool);
    if (!areCredentialsRejected(request, response) || isStream(request.body)) return response;
    response.body.resume();
    return this.#sendOnce(request, pool);
  }

  /**
   * Opens a WebSocket, on which each write and each chunk read is one message. `signal` applies only to the
   * handshake.
   */
  async openWebSocket(target: string, protocol: string, signal: AbortSignal): Promise<Duplex> {
    if (!this.#transport.openWebSocket) throw new Error("this client opens no WebSockets");
    return this.#transport.openWebSocket(target, protocol, signal);
  }

  async #sendOnce(request: HttpRequest, pool: ConnectionPool): Promise<HttpResponse> {
    const headers = { "user-agent": USER_AGENT, ...request.headers };
    const sent = await this.#transport.credentials?.current();
    const response = await this.#transport.send({ ...request, headers }, pool);
    // The token or certificate may have been rotated since it was read.
    if (areCredentialsRejected(request, response)) this.#transport.credentials?.forget(sent);
    const namespace = response.status === 403 && /\/namespaces\/([^/?]+)/.exec(request.target)?.[1];
    if (namespace) this.#onAccessDenied?.(namespace);
    return response;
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

/**
 * Returns whether the API server has rejected the credentials. A 401 that comes through its Service proxy
 * does not count, because it can be a function's own response, and that request must not be sent again.
 */
function areCredentialsRejected({ target }: HttpRequest, { status }: HttpResponse): boolean {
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

/** Adds `apiVersion` and `kind`, which a write needs and the items of a list lack. */
function typed({ apiVersion, kind }: Kind, object: KubeObject): KubeObject {
  return { ...object, apiVersion, kind };
}

/** Parses JSON. The error of `JSON.parse` is not used, because it quotes the input, which can be a Secret. */
function decode(text: string | Buffer): unknown {
  const value = parseJson(text);
  if (value === undefined) throw new Error("the API server's answer was cut off or is not JSON");
  return value;
}

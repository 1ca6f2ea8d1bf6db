/** Reads objects from the API server, only in the tenant's namespace. */

import { messageOf } from "../base/errors.ts";
import { withRetry } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus, type KubeClient } from "../kube/client.ts";
import type { Kind, KubeObject, Stored } from "../kube/objects.ts";
import { ConnectionError } from "../kube/transport.ts";
import { FetcherError } from "./errors.ts";

export interface KubeReader {
  kube: KubeClient;
  namespace: string;
}

/** Returns the object, or `undefined` if it does not exist. Transient errors are retried for 10 seconds. */
export function findObject<T extends KubeObject>(
  { kube, namespace }: KubeReader,
  kind: Kind<T>,
  name: string,
  signal: AbortSignal,
): Promise<Stored<T> | undefined> {
  const isRetryable = (error: unknown) => error instanceof ConnectionError || hasStatus(error, 500, 503, 504);
  const request = () => kube.get(kind, { namespace, name }, { signal });
  return withRetry(request, { retryForMs: 10 * SECOND, isRetryable, signal }).catch((cause: unknown) => {
    const message = `The pod cannot read ${kind.kind} ${name}: ${messageOf(cause)}`;
    throw new FetcherError(500, "FetchFailed", message, { cause });
  });
}

/** Returns the object, and throws a `FetcherError` if it does not exist. */
export async function requireObject<T extends KubeObject>(
  reader: KubeReader,
  kind: Kind<T>,
  name: string,
  signal: AbortSignal,
): Promise<Stored<T>> {
  const object = await findObject(reader, kind, name, signal);
  if (object) return object;
  throw notFound(reader, kind.kind, name);
}

export function notFound({ namespace }: KubeReader, kind: string, name: string): FetcherError {
  return new FetcherError(
    404,
    `${kind}NotFound`,
    `${kind} ${name} does not exist in ${namespace}. Create it.`,
  );
}

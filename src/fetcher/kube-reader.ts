/** Reads from the API server, in the tenant's namespace and no other. */
import { messageOf } from "../base/errors.ts";
import { withRetry } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus, type KubeClient } from "../kube/client.ts";
import type { Kind, KubeObject, Stored } from "../kube/objects.ts";
import { ConnectionError } from "../kube/transport.ts";
import { Failure } from "./errors.ts";

export interface Reader {
  kube: KubeClient;
  namespace: string;
}

export function lookUp<T extends KubeObject>(
  { kube, namespace }: Reader,
  kind: Kind<T>,
  name: string,
  signal: AbortSignal,
): Promise<Stored<T> | undefined> {
  const isPassing = (error: unknown) => error instanceof ConnectionError || hasStatus(error, 500, 503, 504);
  const get = () => kube.get(kind, { namespace, name }, { signal });
  return withRetry(get, { retryForMs: 10 * SECOND, isRetryable: isPassing, signal }).catch(
    (cause: unknown) => {
      const message = `The pod cannot read ${kind.kind} ${name}: ${messageOf(cause)}`;
      throw new Failure(500, "FetchFailed", message, { cause });
    },
  );
}

export async function read<T extends KubeObject>(
  reader: Reader,
  kind: Kind<T>,
  name: string,
  signal: AbortSignal,
): Promise<Stored<T>> {
  const object = await lookUp(reader, kind, name, signal);
  if (object) return object;
  const message = `${kind.kind} ${name} does not exist in ${reader.namespace}. Create it.`;
  throw new Failure(404, `${kind.kind}NotFound`, message);
}

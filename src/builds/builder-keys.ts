/** A builder reads its key once, so it is called with the one that it has, and replaced when that is not the latest. */
import { KeyAnnotation } from "../api/key-rotation.ts";
import { keyIdOf } from "../auth/key-id.ts";
import { SECOND, sleepOrAbort } from "../base/time.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { KeyedContext } from "../component/context.ts";

export function hasBuilderKey({ metadata }: KubeObject, key: Buffer | undefined): boolean {
  return metadata?.annotations?.[KeyAnnotation.builderKey] === (key && keyIdOf(key));
}

/** Calls `listener` with each of `tenants` whose builders need another key. Of a mounted file, no watch tells. */
export async function followBuilderKeys(
  { keys, signal }: Pick<KeyedContext, "keys" | "signal">,
  tenants: () => string[],
  listener: (tenant: string) => void,
): Promise<void> {
  let known = new Map<string, Buffer>();
  while (keys && !signal.aborted) {
    const before = known;
    known = new Map(tenants().map((tenant) => [tenant, keys("builder", tenant)[0]]));
    for (const [tenant, key] of known) if (!before.get(tenant)?.equals(key)) listener(tenant);
    await sleepOrAbort(SECOND, signal);
  }
}

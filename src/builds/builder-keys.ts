/**
 * Tracks which key each builder has. A builder reads its key only at startup, so requests are signed with that key, and
 * the builder is replaced after a key rotation.
 */

import { KeyAnnotation } from "../api/key-rotation.ts";
import { keyIdOf } from "../auth/key-id.ts";
import { periodic } from "../base/periodic.ts";
import { SECOND } from "../base/time.ts";
import type { KeyedContext } from "../component/context.ts";
import type { KubeObject } from "../kube/objects.ts";

export function hasBuilderKey({ metadata }: KubeObject, key: Buffer | undefined): boolean {
  return metadata?.annotations?.[KeyAnnotation.builderKey] === (key && keyIdOf(key));
}

/** Calls `listener` for each tenant whose builder key has changed. It polls, because the keys come from a mounted file. */
export function watchBuilderKeys(
  { keys, log, signal }: KeyedContext,
  tenants: () => string[],
  listener: (tenant: string) => void,
): void {
  if (!keys) return;
  let current = new Map<string, Buffer>();
  void periodic({ name: "builder-keys", intervalMs: SECOND, log, signal }, () => {
    const previous = current;
    current = new Map(tenants().map((tenant) => [tenant, keys("builder", tenant)[0]]));
    for (const [tenant, key] of current) if (!previous.get(tenant)?.equals(key)) listener(tenant);
  });
}

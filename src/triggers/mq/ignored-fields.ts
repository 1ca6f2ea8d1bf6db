/**
 * Lists the fields of a MessageQueueTrigger that the API server accepts but that have no effect for its
 * `mqtkind`.
 */

import type { QueueTrigger } from "../../api/kinds.ts";
import { DEFAULT_SCALING, isBrokerType } from "../../api/queues.ts";
import { SETTINGS } from "./config.ts";

/**
 * Returns the fields that a KEDA connector ignores. An admission policy rejects the other unsupported parts
 * of `podspec`.
 */
export function ignoredByConnector({ metadata, spec }: QueueTrigger): string[] {
  const others = spec.podspec?.containers?.filter(({ name }) => name !== metadata?.name) ?? [];
  return others.map(({ name }) => `podspec.containers[${name}]`);
}

/**
 * Returns the fields that the built-in consumer ignores. Fission never read `metadata` and `secret`, so they
 * are ignored while they are unchanged since the takeover.
 */
export function ignoredByBuiltIn({ spec }: QueueTrigger, isUnchangedSinceTakeover: boolean): string[] {
  const { messageQueueType: type, metadata = {}, podspec = {}, secret } = spec;
  const scaling = Object.entries(DEFAULT_SCALING).flatMap(([field, defaultValue]) =>
    (spec[field as keyof typeof DEFAULT_SCALING] ?? defaultValue) === defaultValue ? [] : field,
  );
  const read: readonly string[] = isBrokerType(type) && !isUnchangedSinceTakeover ? SETTINGS[type] : [];
  const hasPodSpec = Object.entries(podspec).some(([, value]) => !Array.isArray(value) || value.length > 0);
  return [
    ...Object.keys(metadata).flatMap((key) => (read.includes(key) ? [] : `metadata.${key}`)),
    ...(isUnchangedSinceTakeover && secret ? ["secret"] : []),
    ...scaling,
    ...(hasPodSpec ? ["podspec"] : []),
  ];
}

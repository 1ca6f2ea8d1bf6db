/** Defines the flags that the commands for several kinds share, and applies flags to objects. */

import type { KubeObject } from "../../kube/objects.ts";
import { list, pair, repeated, required, text, toggle, type Values } from "../framework/flags.ts";

export const NAME = { name: required(text("the name of the object")) };
export const OPTIONAL_NAME = { name: text("the name of the object (default: a generated name)") };
export const DELETION = { ...NAME, ignorenotfound: toggle("succeed even if the object does not exist") };
export const NO_WAIT = { nowait: toggle("return immediately, without waiting for the result") };

export const METADATA = {
  labels: list(pair("=", "labels to set")),
  annotation: repeated(pair("=", "an annotation to set")),
};

/**
 * Copies the values that are not `undefined` to `target`, so that a flag that was not given changes nothing.
 */
export function assignGiven<T extends object>(target: T, values: Partial<T>): T {
  return Object.assign(
    target,
    Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined)),
  );
}

export function applyMetadata(
  object: KubeObject,
  { labels, annotation }: Partial<Values<typeof METADATA>>,
): void {
  const metadata = (object.metadata ??= {});
  if (labels) metadata.labels = { ...metadata.labels, ...Object.fromEntries(labels) };
  if (annotation) metadata.annotations = { ...metadata.annotations, ...Object.fromEntries(annotation) };
}

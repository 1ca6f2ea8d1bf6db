/** The flags and steps that the commands for routes and for time, watch and queue triggers share. */

import { randomBytes } from "node:crypto";
import type { Kind } from "../../../kube/objects.ts";
import type { SpecObject } from "../../spec/model.ts";
import { type Values } from "../../framework/flags.ts";
import { NO_WAIT, OPTIONAL_NAME } from "../../resources/common-flags.ts";
import { createAndWait, SPEC } from "../../resources/crud.ts";
import type { Session } from "../../framework/context.ts";

export const CREATION = { ...OPTIONAL_NAME, ...SPEC, ...NO_WAIT };

/** The names that Fission's CLI has for `--namespace` in its trigger commands. */
export const NAMESPACE_ALIASES = ["triggerNamespace", "triggerns", "fnNamespace", "fns"];

export function generatedName(fn: string): string {
  return `${fn.slice(0, 56)}-${randomBytes(3).toString("hex")}`;
}

/** Creates a trigger, with a name generated from its function's if `--name` is not given. */
export function createTrigger<T extends SpecObject>(
  kind: Kind<T>,
  flags: Values<typeof CREATION> & { function: string },
  session: Session,
  specIn: (namespace: string) => T["spec"],
): Promise<void> {
  const name = flags.name ?? generatedName(flags.function);
  const build = (namespace: string) => ({ metadata: { name, namespace }, spec: specIn(namespace) }) as T;
  return createAndWait(kind, flags, session, { build });
}

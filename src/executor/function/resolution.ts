/** The result of resolving one of a Function's references. */

import { progressing, type ConditionState } from "../../kube/conditions.ts";

/** What a reference resolves to, or the condition that says why it does not resolve and how to fix that. */
export type Resolution<T> = { ok: true; value: T } | { ok: false; condition: ConditionState };

export const unresolved = (condition: ConditionState): Resolution<never> => ({ ok: false, condition });

export const SYNCING = progressing("Syncing", "Waiting for the namespace's objects to be listed.");

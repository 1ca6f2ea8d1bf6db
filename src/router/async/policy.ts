/** Works out how an async call is run: when it is due, how it is retried, and where its result goes. */

import { referencedName, parseQualifiedName } from "../../api/function-target.ts";
import {
  DEFAULT_POLICY,
  durationOr,
  MAX_DELAY_MS,
  MAX_DEPTH,
  type Destination,
  type Policy,
} from "../../api/invocations.ts";
import type { Fn } from "../../api/kinds.ts";
import { parseLongDuration } from "../../base/duration.ts";
import { SECOND } from "../../base/time.ts";

type Invocation = Fn["spec"]["invocation"];

/** The policy includes those of its destinations, since the state store does not read Functions. */
export function policyOf(name: string, invocationOf: (name: string) => Invocation, depth = 0): Policy {
  const { retry = {}, maxAge, onSuccess, onFailure } = invocationOf(name) ?? {};
  const destinationOf = ({ function: fn, topic }: NonNullable<typeof onSuccess> = {}):
    Destination | undefined => {
    if (topic) return { topic: topic.topic };
    if (!fn || depth >= MAX_DEPTH) return undefined;
    const target = referencedName(fn);
    return { function: target, policy: policyOf(parseQualifiedName(target).fn, invocationOf, depth + 1) };
  };
  const backoffBaseMs = durationOr(retry.backoffBase, DEFAULT_POLICY.backoffBaseMs);
  return {
    maxAttempts: retry.maxAttempts ?? DEFAULT_POLICY.maxAttempts,
    backoffBaseMs,
    backoffCapMs: durationOr(retry.backoffCap, Math.max(DEFAULT_POLICY.backoffCapMs, backoffBaseMs)),
    jitter: retry.jitter ?? DEFAULT_POLICY.jitter,
    maxAgeMs: durationOr(maxAge, DEFAULT_POLICY.maxAgeMs),
    onSuccess: destinationOf(onSuccess),
    onFailure: destinationOf(onFailure),
  };
}

const TIME_WITH_ZONE = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/;

/** Returns when a call with this `X-Cladding-Run-After` is due, or `undefined` if the value is not valid. */
export function dueTimeFrom(value: string, now: number): number | undefined {
  const delayMs = /^\d+$/.test(value) ? Number(value) * SECOND : parseLongDuration(value);
  const time = TIME_WITH_ZONE.test(value) ? Date.parse(value) : now + (delayMs ?? NaN);
  return time <= now + MAX_DELAY_MS ? Math.ceil(Math.max(time, now)) : undefined;
}

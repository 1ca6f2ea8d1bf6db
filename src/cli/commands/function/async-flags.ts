/** Defines the flags for a function's async calls, and applies them to its `invocation`. */

import { InvalidArgumentError } from "commander";
import { parseQualifiedName } from "../../../api/function-target.ts";
import { MAX_ATTEMPTS } from "../../../api/invocations.ts";
import type { Fn } from "../../../api/kinds.ts";
import { parseDuration } from "../../../base/duration.ts";
import { UserError } from "../../../base/errors.ts";
import { integer, oneOf, text, toggle, unlisted, type Flag, type Values } from "../../framework/flags.ts";
import { assignGiven } from "../../resources/common-flags.ts";

type Invocation = NonNullable<Fn["spec"]["invocation"]>;

/** A duration that stays as it was typed. */
const durationText = (help: string): Flag<string> => ({
  ...text(help),
  placeholder: "<duration>",
  parse(value) {
    if (parseDuration(value) === undefined)
      throw new InvalidArgumentError("Give a duration such as 90s or 48h.");
    return value;
  },
});

export const ASYNC = {
  "async-retry-max-attempts": integer(
    `the most attempts of an async call, up to ${MAX_ATTEMPTS} (default 3)`,
  ),
  "async-retry-backoff": durationText(
    "the wait after an async call's first attempt, which doubles after each (default 1s)",
  ),
  "async-retry-max-backoff": durationText("the longest wait between two attempts (default 5m)"),
  "async-max-age": durationText("how long after an async call is due an attempt may start (default 6h)"),
  "async-on-success": text(
    'the function that gets the result of each async call that succeeds; "" removes it',
  ),
  "async-on-failure": text(
    'the function that gets the result of each async call that fails for good; "" removes it',
  ),
  "async-on-success-topic": text("in place of --async-on-success: a Kafka topic, as kafka:NAME"),
  "async-on-failure-topic": text("in place of --async-on-failure: a Kafka topic, as kafka:NAME"),
  state: unlisted(toggle("")),
};

export const invocationMode = (help: string) => ({ "invocation-mode": oneOf(["async", "sync", ""], help) });

export function applyAsync(spec: Fn["spec"], flags: Partial<Values<typeof ASYNC>>): void {
  if (flags.state)
    throw new UserError("Cladding has no keyed state. Leave out --state, and keep state in a database.");
  const maxAttempts = flags["async-retry-max-attempts"];
  if (maxAttempts === 0 || (maxAttempts ?? 0) > MAX_ATTEMPTS)
    throw new UserError(`--async-retry-max-attempts must be between 1 and ${MAX_ATTEMPTS}.`);
  const given = {
    maxAttempts,
    backoffBase: flags["async-retry-backoff"],
    backoffCap: flags["async-retry-max-backoff"],
  };
  const invocation = assignGiven({ ...spec.invocation }, { maxAge: flags["async-max-age"] });
  const retry = assignGiven({ ...invocation.retry }, given);
  if (Object.keys(retry).length > 0) invocation.retry = retry;
  applyDestination(invocation, "onSuccess", flags["async-on-success"], flags["async-on-success-topic"]);
  applyDestination(invocation, "onFailure", flags["async-on-failure"], flags["async-on-failure-topic"]);
  if (Object.keys(invocation).length > 0) spec.invocation = invocation;
  else delete spec.invocation;
}

function applyDestination(
  invocation: Invocation,
  field: "onSuccess" | "onFailure",
  target?: string,
  topic?: string,
): void {
  const flag = field === "onSuccess" ? "--async-on-success" : "--async-on-failure";
  if (target && topic) throw new UserError(`Give ${flag} or ${flag}-topic, not both.`);
  if (topic && !topic.startsWith("kafka:"))
    throw new UserError(
      `Cladding has no topics of its own. For a Kafka topic, write ${flag}-topic kafka:${topic}.`,
    );
  if (target) {
    const { fn: name, ...pin } = parseQualifiedName(target);
    invocation[field] = { function: { type: "name", name, ...pin } };
  } else if (topic)
    invocation[field] = { topic: { messageQueueType: "kafka", topic: topic.slice("kafka:".length) } };
  else if ((target ?? topic) !== undefined) Reflect.deleteProperty(invocation, field);
}

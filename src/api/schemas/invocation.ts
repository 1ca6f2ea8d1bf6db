/** The schema of a Function's `invocation`, and of a trigger's `invocationMode`. */

import { z } from "zod";
import { MAX_ATTEMPTS } from "../invocations.ts";
import { flag, functionReference, rules } from "./fields.ts";

const duration = (description: string) =>
  z
    .string()
    .max(32)
    .regex(/^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+)$/)
    .describe(description)
    .optional();

const retry = z
  .object({
    maxAttempts: z
      .int()
      .min(1)
      .max(MAX_ATTEMPTS)
      .describe("How many times the function is called at most, the first time included. The default is 3.")
      .optional(),
    backoffBase: duration("The wait after the first attempt. It doubles after each. The default is `1s`."),
    backoffCap: duration("The longest wait between two attempts. The default is `5m`."),
    jitter: flag("Whether each wait is a random part of its full length. The default is true."),
  })
  .meta(
    rules([
      "!has(self.backoffBase) || !has(self.backoffCap) || duration(self.backoffCap) >= duration(self.backoffBase)",
      "backoffCap must be at least backoffBase",
    ]),
  );

const topic = z
  .object({
    messageQueueType: z.string().max(32).describe("Always `kafka`."),
    topic: z
      .string()
      .max(249)
      .regex(/^[a-zA-Z0-9._-]+$/)
      .describe("A topic on the install's Kafka brokers."),
  })
  .meta(
    rules([
      "self.messageQueueType == 'kafka'",
      "messageQueueType must be kafka: Cladding has no statestore topics",
    ]),
  );

const destination = z
  .object({
    function: functionReference.optional(),
    topic: topic.describe("The topic to publish the result to.").optional(),
  })
  .meta(
    rules(
      ["has(self.function) != has(self.topic)", "give function or topic"],
      ["!has(self.function) || self.function.type == 'name'", "function.type must be name"],
    ),
  );

export const invocation = z
  .object({
    retry: retry.describe("How a failed attempt is repeated.").optional(),
    maxAge: duration("How long after a call is due an attempt may start. The default is `6h`."),
    onSuccess: destination.describe("Receives the result of each call that succeeds.").optional(),
    onFailure: destination.describe("Receives the result of each call that fails for good.").optional(),
  })
  .meta(
    rules([
      "!has(self.maxAge) || (duration(self.maxAge) > duration('0s') && duration(self.maxAge) <= duration('168h'))",
      "maxAge must be above 0 and at most 168h",
    ]),
  )
  .describe("The retries and destinations of the function's async calls.");

export const invocationMode = (description: string) =>
  z.enum(["", "async", "sync"]).describe(description).optional();

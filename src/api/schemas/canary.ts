/** The schema of CanaryConfig. */

import { z } from "zod";
import { integer, statusFields, text } from "./fields.ts";

export const canarySpec = z.object({
  trigger: z
    .string()
    .describe(
      "The HTTPTrigger whose traffic is moved. Its functionref must have an `alias`, or the type `function-weights`.",
    ),
  newfunction: z
    .string()
    .describe("The Function that gains traffic, or the FunctionVersion if the route has an alias."),
  oldfunction: z
    .string()
    .describe("The Function that loses traffic, or the FunctionVersion if the route has an alias."),
  weightincrement: integer("Percentage points moved in each step."),
  duration: text("The time between steps, such as `2m`."),
  failurethreshold: integer(
    "The percentage of failed requests above which all traffic returns to the old function.",
  ),
  failureType: text("What counts as a failure: `status-code`."),
});

export const canaryStatus = z.object({
  ...statusFields,
  status: text("`pending`, then `succeeded`, `failed` or `aborted`."),
  lastStepTime: z
    .string()
    .meta({ format: "date-time" })
    .describe("When the weights last changed.")
    .optional(),
});

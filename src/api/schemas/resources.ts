/** Validates whole resources, with their metadata, outside the API server: in spec files and before a takeover. */

import { z } from "zod";
import {
  Environments,
  FunctionAliases,
  Functions,
  HttpTriggers,
  Packages,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
} from "../kinds.ts";
import { environmentSpec } from "./environment.ts";
import { queueTriggerSpec, timeTriggerSpec, watchTriggerSpec } from "./event-triggers.ts";
import { dnsLabel, subdomain, textMap } from "./fields.ts";
import { functionSpec } from "./function.ts";
import { httpTriggerSpec } from "./http-trigger.ts";
import { packageSpec } from "./package.ts";
import { aliasSpec } from "./versions.ts";

const resource = (spec: z.ZodType, name = subdomain) =>
  z.object({
    metadata: z.object({
      name: name("Its name."),
      namespace: dnsLabel("Its tenant.").optional(),
      labels: textMap("Labels to set."),
      annotations: textMap("Annotations to set."),
    }),
    spec,
  });

/** The schema of each kind that a function author writes, by kind. */
export const RESOURCE_SCHEMAS: Record<string, z.ZodType> = {
  // These four names cannot have dots, because references and pod labels hold them.
  [Environments.kind]: resource(environmentSpec, dnsLabel),
  [Packages.kind]: resource(packageSpec, dnsLabel),
  [Functions.kind]: resource(functionSpec, dnsLabel),
  [FunctionAliases.kind]: resource(aliasSpec, dnsLabel),
  [HttpTriggers.kind]: resource(httpTriggerSpec),
  [WatchTriggers.kind]: resource(watchTriggerSpec.partial({ namespace: true })),
  [TimeTriggers.kind]: resource(timeTriggerSpec),
  [QueueTriggers.kind]: resource(queueTriggerSpec),
};

/** The documents that a spec directory may hold. The objects' own schemas are those of the CRDs. */
import { z } from "zod";
import {
  Environments,
  Functions,
  HttpTriggers,
  Packages,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
} from "../../api/kinds.ts";
import { environmentSpec } from "../../api/schemas/environment.ts";
import { queueTriggerSpec, timeTriggerSpec, watchTriggerSpec } from "../../api/schemas/event-triggers.ts";
import { dnsLabel, subdomain, textList, textMap } from "../../api/schemas/fields.ts";
import { functionSpec } from "../../api/schemas/function.ts";
import { httpTriggerSpec } from "../../api/schemas/http-trigger.ts";
import { packageSpec } from "../../api/schemas/package.ts";

export const DEPLOYMENT_CONFIG = "DeploymentConfig";
export const UPLOAD_SPEC = "ArchiveUploadSpec";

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

export const deploymentConfig = z.object({ name: z.string().default(""), uid: z.string().min(1) });

export const uploadSpec = z.object({
  name: z.string().min(1),
  include: z.array(z.string().min(1)).min(1),
  exclude: textList("What to leave out, as in .gitignore."),
  rootdir: z.string().optional(),
});

export const SHAPES: Record<string, z.ZodType> = {
  // References to these three, and the labels of their pods, have no room for dots.
  [Environments.kind]: resource(environmentSpec, dnsLabel),
  [Packages.kind]: resource(packageSpec, dnsLabel),
  [Functions.kind]: resource(functionSpec, dnsLabel),
  [HttpTriggers.kind]: resource(httpTriggerSpec),
  [WatchTriggers.kind]: resource(watchTriggerSpec.partial({ namespace: true })),
  [TimeTriggers.kind]: resource(timeTriggerSpec),
  [QueueTriggers.kind]: resource(queueTriggerSpec),
  [DEPLOYMENT_CONFIG]: deploymentConfig,
  [UPLOAD_SPEC]: uploadSpec,
};

/**
 * Defines the schemas of the documents in a spec directory. Kubernetes objects use the schemas of their CRDs.
 */

import { z } from "zod";
import { textList } from "../../api/schemas/fields.ts";
import { RESOURCE_SCHEMAS } from "../../api/schemas/resources.ts";

export const DEPLOYMENT_CONFIG = "DeploymentConfig";
export const UPLOAD_SPEC = "ArchiveUploadSpec";

export const deploymentConfig = z.object({ name: z.string().default(""), uid: z.string().min(1) });

export const uploadSpec = z.object({
  name: z.string().min(1),
  include: z.array(z.string().min(1)).min(1),
  exclude: textList("What to leave out, as in .gitignore."),
  rootdir: z.string().optional(),
  bundle: z.boolean().optional(),
});

export const SPEC_SCHEMAS: Record<string, z.ZodType> = {
  ...RESOURCE_SCHEMAS,
  [DEPLOYMENT_CONFIG]: deploymentConfig,
  [UPLOAD_SPEC]: uploadSpec,
};

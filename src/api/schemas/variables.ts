/** The schemas of a Function's environment variables. */

import { z } from "zod";
import { flag, subdomain, text } from "./fields.ts";

const objectReference = (kind: string) =>
  z.object({
    name: subdomain(`The ${kind}'s name.`),
    optional: flag("Whether the function may start without it."),
  });

const keyReference = (kind: string) =>
  objectReference(kind)
    .extend({ key: z.string().min(1).max(253).describe("The key.") })
    .describe(`A key of a ${kind} in this namespace.`)
    .optional();

export const env = z
  .array(
    z.object({
      name: z.string().min(1).max(253).describe("The variable's name."),
      value: text("The variable's value."),
      valueFrom: z
        .object({ secretKeyRef: keyReference("Secret"), configMapKeyRef: keyReference("ConfigMap") })
        .describe("In place of `value`: where the value comes from.")
        .optional(),
    }),
  )
  .max(256)
  .meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] })
  .nullable()
  .describe("The function's environment variables.");

export const envFrom = z
  .array(
    z.object({
      prefix: z.string().max(253).describe("Text that is put before each key.").optional(),
      secretRef: objectReference("Secret").describe("A Secret in this namespace.").optional(),
      configMapRef: objectReference("ConfigMap").describe("A ConfigMap in this namespace.").optional(),
    }),
  )
  .max(64)
  .nullable()
  .describe("Secrets and ConfigMaps whose keys all become environment variables.");

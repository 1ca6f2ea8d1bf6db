/** The schemas of a Function's environment variables, and of the Secrets and ConfigMaps that it reads as files. */

import { z } from "zod";
import { RESERVED_SECRETS } from "../names.ts";
import {
  INVALID_MOUNT_PATH,
  RESERVED_PREFIXES,
  RESERVED_VARIABLES,
  VARIABLE_NAME,
} from "../variable-patterns.ts";
import { flag, ownNamespace, rules, subdomain, text } from "./fields.ts";

type Kind = "Secret" | "ConfigMap";

const BY_NAME = { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] };

const NO_RESERVED_PREFIX = RESERVED_PREFIXES.map((prefix) => `!self.startsWith('${prefix}')`).join(" && ");
const RESERVED_PATTERNS = RESERVED_PREFIXES.map((prefix) => `${prefix}*`);

const objectName = (kind: Kind) => {
  const name = subdomain(`The ${kind}'s name.`);
  if (kind === "ConfigMap") return name;
  return name.meta(
    rules([
      `!(self in ${JSON.stringify(RESERVED_SECRETS)})`,
      "the Secrets that hold Cladding's own keys cannot be given to a function",
    ]),
  );
};

const objectReference = (kind: Kind) =>
  z.object({ name: objectName(kind), optional: flag("Whether the function may start without it.") });

const keyReference = (kind: Kind) =>
  objectReference(kind)
    .extend({
      key: z
        .string()
        .max(253)
        .regex(/^[-._a-zA-Z0-9]+$/)
        .describe("The key."),
    })
    .describe(`A key of a ${kind} in this namespace.`)
    .optional();

const variable = z
  .object({
    name: z
      .string()
      .max(253)
      .regex(VARIABLE_NAME)
      .describe("The variable's name.")
      .meta(
        rules([
          `${NO_RESERVED_PREFIX} && !(self in ${JSON.stringify(RESERVED_VARIABLES)})`,
          `these names are reserved: ${[...RESERVED_PATTERNS, ...RESERVED_VARIABLES].join(", ")}`,
        ]),
      ),
    value: text("The variable's value. It is used as it is: `$(NAME)` is not expanded."),
    valueFrom: z
      .object({ secretKeyRef: keyReference("Secret"), configMapKeyRef: keyReference("ConfigMap") })
      .describe("In place of `value`: where the value comes from.")
      .meta(
        rules([
          "has(self.secretKeyRef) != has(self.configMapKeyRef)",
          "give exactly one of secretKeyRef and configMapKeyRef",
        ]),
      )
      .optional(),
  })
  .meta(
    rules([
      "!has(self.valueFrom) || !has(self.value) || self.value == ''",
      "give value or valueFrom, not both",
    ]),
  );

export const env = z
  .array(variable)
  .max(256)
  .meta(BY_NAME)
  .nullable()
  .describe("The function's environment variables. They take precedence over `envFrom`.");

const source = z
  .object({
    prefix: z
      .string()
      .max(253)
      .regex(new RegExp(`^$|${VARIABLE_NAME.source}`))
      .describe("Text that is put before each key.")
      .meta(rules([NO_RESERVED_PREFIX, `these names are reserved: ${RESERVED_PATTERNS.join(", ")}`]))
      .optional(),
    secretRef: objectReference("Secret").describe("A Secret in this namespace.").optional(),
    configMapRef: objectReference("ConfigMap").describe("A ConfigMap in this namespace.").optional(),
  })
  .meta(
    rules([
      "has(self.secretRef) != has(self.configMapRef)",
      "give exactly one of secretRef and configMapRef",
    ]),
  );

export const envFrom = z
  .array(source)
  .max(64)
  .nullable()
  .describe(
    "Secrets and ConfigMaps whose keys all become environment variables. A later one takes precedence.",
  );

const fileReferences = (kind: Kind, root: string) =>
  z
    .array(
      z.object({
        namespace: ownNamespace,
        name: objectName(kind),
        mountPath: z
          .string()
          .max(253)
          .describe(`The folder for its files, relative to ${root}. The default is \`<namespace>/<name>\`.`)
          .meta(
            rules([
              `!self.matches(${JSON.stringify(INVALID_MOUNT_PATH)})`,
              "mountPath must be a relative path, such as db or tls/client, without .. or a backslash",
            ]),
          )
          .optional(),
      }),
    )
    .max(256)
    .meta({
      ...BY_NAME,
      ...rules([
        "self.all(a, !has(a.mountPath) || a.mountPath == '' || self.exists_one(b, has(b.mountPath) && b.mountPath == a.mountPath))",
        `each ${kind} needs its own mountPath`,
      ]),
    })
    .nullable()
    .describe(
      `${kind}s that appear as files under ${root}/<namespace>/<name>/, or under their \`mountPath\`.`,
    );

export const secrets = fileReferences("Secret", "/secrets");
export const configMaps = fileReferences("ConfigMap", "/configs");

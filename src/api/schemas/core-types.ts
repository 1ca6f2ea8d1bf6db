/**
 * Schemas for the Kubernetes types inside Cladding's resources. They list only the fields that Cladding reads
 * or validates, and preserve the rest. A field from a newer Kubernetes is therefore never dropped, and the
 * CRDs stay small.
 */

import type * as core from "kubernetes-types/core/v1.js";
import { z } from "zod";
import { rules } from "./fields.ts";

/** Gives a partial schema the type `T`. The API server validates the rest when a pod is created from it. */
export const typedAs = <T>(schema: z.ZodType) => schema as z.ZodType<T, T>;

export const anyObject = z.looseObject({});

const listOf = (item: z.ZodType, max = 256) => z.array(item).max(max).optional();
const named = z.looseObject({ name: z.string().max(253).optional() });
export const quantities = z
  .record(z.string(), z.unknown().meta({ "x-kubernetes-int-or-string": true }))
  .optional();

export const resources = typedAs<core.ResourceRequirements>(
  z.looseObject({ limits: quantities, requests: quantities }),
);

const securityContext = z
  .looseObject({
    privileged: z.boolean().optional(),
    allowPrivilegeEscalation: z.boolean().optional(),
    capabilities: z.looseObject({ add: listOf(z.string().max(64), 64) }).optional(),
  })
  .meta(
    rules(
      ["!self.?privileged.orValue(false)", "privileged containers are not allowed"],
      ["!self.?allowPrivilegeEscalation.orValue(false)", "allowPrivilegeEscalation is not allowed"],
      [
        "!has(self.capabilities) || !has(self.capabilities.add) || self.capabilities.add.all(c, c == 'NET_BIND_SERVICE')",
        "NET_BIND_SERVICE is the only capability that may be added",
      ],
    ),
  );

export const container = typedAs<core.Container>(
  named.extend({
    image: z.string().optional(),
    command: z.array(z.string()).optional(),
    args: z.array(z.string()).optional(),
    env: listOf(
      named.extend({ valueFrom: z.looseObject({ secretKeyRef: named.optional() }).optional() }),
      1024,
    ),
    envFrom: listOf(z.looseObject({ secretRef: named.optional() })),
    ports: listOf(named),
    volumeMounts: listOf(named),
    resources: resources.optional(),
    securityContext: securityContext.optional(),
  }),
);

const volume = named.extend({
  hostPath: anyObject.optional(),
  secret: z.looseObject({ secretName: z.string().max(253).optional() }).optional(),
  projected: z.looseObject({ sources: listOf(z.looseObject({ secret: named.optional() })) }).optional(),
});

export const podSpec = typedAs<Partial<core.PodSpec>>(
  z
    .looseObject({
      containers: listOf(container, 32),
      initContainers: listOf(container, 32),
      volumes: listOf(volume),
      tolerations: listOf(anyObject),
      hostAliases: listOf(anyObject),
      imagePullSecrets: listOf(named),
      nodeSelector: z.record(z.string(), z.string()).optional(),
      hostNetwork: z.boolean().optional(),
      hostPID: z.boolean().optional(),
      hostIPC: z.boolean().optional(),
      serviceAccountName: z.string().optional(),
      serviceAccount: z.string().optional(),
    })
    .meta(
      rules(
        ...["hostNetwork", "hostPID", "hostIPC"].map((field): [string, string] => [
          `!self.?${field}.orValue(false)`,
          `${field} is not allowed`,
        ]),
        [
          "self.?serviceAccountName.orValue('') == '' && self.?serviceAccount.orValue('') == ''",
          "the service account cannot be chosen",
        ],
        ["!has(self.volumes) || self.volumes.all(v, !has(v.hostPath))", "hostPath volumes are not allowed"],
      ),
    ),
);

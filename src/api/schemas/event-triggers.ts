/** The schemas of TimeTrigger, KubernetesWatchTrigger and MessageQueueTrigger. */

import { z } from "zod";
import { podSpec } from "./core-types.ts";
import { dnsLabel, functionReference, integer, rules, statusFields, text, textMap } from "./fields.ts";
import { invocationMode } from "./invocation.ts";

export const timeTriggerSpec = z.object({
  cron: z
    .string()
    .describe("Five cron fields, six with seconds first, or a form such as `@hourly` or `@every 5m`."),
  functionref: functionReference,
  method: z.string().default("POST").describe("The method to call the function with."),
  subpath: z.string().default("/").describe("The path to call the function with."),
  invocationMode: invocationMode(
    "`async` queues each tick, so that it gets the function's retries, destinations and dead letters.",
  ),
});

export const watchTriggerSpec = z.object({
  namespace: dnsLabel("The namespace to watch, which must be this object's own."),
  type: z
    .string()
    .max(32)
    .describe("The kind to watch: pod, service, replicationcontroller or job. Case does not matter.")
    .meta(
      rules([
        "self.lowerAscii() in ['pod', 'service', 'replicationcontroller', 'job']",
        "type must be pod, service, replicationcontroller or job",
      ]),
    ),
  labelselector: textMap("Labels that the watched objects must have."),
  functionref: functionReference,
});

export const watchTriggerStatus = z.object({
  ...statusFields,
  position: z
    .object({
      uid: z
        .string()
        .describe("The trigger's UID. After a restore it differs, and the resourceVersion is then not used."),
      of: z.string().describe("The type and the labels that were being watched."),
      resourceVersion: z.string().describe("The resourceVersion up to which changes have been delivered."),
      time: z
        .string()
        .meta({ format: "date-time" })
        .describe("Objects that were created before this time are not reported as new."),
    })
    .describe("The checkpoint from which the watch resumes after a restart.")
    .optional(),
});

export const queueTriggerSpec = z.object({
  functionref: functionReference.optional(),
  mqtkind: text("`keda` for a KEDA connector. Anything else means the built-in consumer."),
  messageQueueType: text("The kind of broker, such as `kafka` or `nats-jetstream`."),
  topic: z.string().describe("The topic to consume."),
  respTopic: text("The topic that the function's responses are published to."),
  errorTopic: text("The topic that failures are published to."),
  contentType: text("The Content-Type to call the function with."),
  maxRetries: integer("How many times a failed call is retried."),
  pollingInterval: integer("KEDA: seconds between checks of the queue."),
  cooldownPeriod: integer("KEDA: seconds without messages before the connector scales down."),
  minReplicaCount: integer("KEDA: the minimum number of connector pods."),
  maxReplicaCount: integer("KEDA: the maximum number of connector pods."),
  metadata: textMap("The broker's address and settings, under the names that KEDA's scaler gives them."),
  secret: text("The Secret in this namespace that holds the broker's credentials."),
  podspec: podSpec.describe("KEDA: scheduling and resources of the connector's pod.").optional(),
});

export const queueTriggerStatus = z.object({
  ...statusFields,
  connectorGrants: z
    .array(
      z.object({
        function: z.string().describe("The function that the connector may call."),
        tokenSha256: z.string().describe("The SHA-256 digest of the connector's token."),
      }),
    )
    .describe(
      "KEDA: the connector tokens that routers accept. There are several while the connector's pods are replaced.",
    )
    .optional(),
});

import { z } from "zod";
import { podSpec } from "./core-types.ts";
import { dnsLabel, functionReference, integer, rules, statusFields, text, textMap } from "./fields.ts";

export const timeTriggerSpec = z.object({
  cron: z
    .string()
    .describe("Five cron fields, six with seconds first, or a form such as `@hourly` or `@every 5m`."),
  functionref: functionReference,
  method: z.string().default("POST").describe("The method to call the function with."),
  subpath: z.string().default("/").describe("The path to call the function with."),
});

export const watchTriggerSpec = z.object({
  namespace: dnsLabel("The namespace to watch, which must be this object's own."),
  type: z
    .string()
    .max(32)
    .describe("The kind to watch, in any case.")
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
        .describe("The trigger's. A position that was restored with it may be another cluster's."),
      of: z.string().describe("The type and the labels that were being watched."),
      resourceVersion: z.string().describe("Changes up to this one have been delivered."),
      time: z.string().meta({ format: "date-time" }).describe("An object made before this time is not new."),
    })
    .describe("Where the watch goes on after a restart.")
    .optional(),
});

export const queueTriggerSpec = z.object({
  functionref: functionReference.optional(),
  mqtkind: text("`keda` for a KEDA connector. Anything else means the built-in consumer."),
  messageQueueType: text("The kind of broker, such as `kafka` or `nats-jetstream`."),
  topic: z.string().describe("The topic to consume."),
  respTopic: text("Where the function's answers go."),
  errorTopic: text("Where failures go."),
  contentType: text("The Content-Type to call the function with."),
  maxRetries: integer("Attempts after the first."),
  pollingInterval: integer("KEDA: seconds between checks of the queue."),
  cooldownPeriod: integer("KEDA: seconds of quiet before scaling down."),
  minReplicaCount: integer("KEDA: the fewest connectors."),
  maxReplicaCount: integer("KEDA: the most connectors."),
  metadata: textMap("The broker's address and settings, under the names that KEDA's scaler gives them."),
  secret: text("The Secret in this namespace that holds the broker's credentials."),
  podspec: podSpec.describe("KEDA: scheduling and resources of the connector's pod.").optional(),
});

export const queueTriggerStatus = z.object({
  ...statusFields,
  connectorGrants: z
    .array(
      z.object({
        function: z.string().describe("The function that it may call."),
        tokenSha256: z.string().describe("The digest of its token."),
      }),
    )
    .describe("KEDA: what the routers let the connector do. There are several while its pods are replaced.")
    .optional(),
});

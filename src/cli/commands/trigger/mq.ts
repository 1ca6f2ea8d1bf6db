/** The `clad mqtrigger` commands, which manage MessageQueueTriggers. */

import { referencedName } from "../../../api/function-target.ts";
import { QueueTriggers, type QueueTrigger } from "../../../api/kinds.ts";
import { DEFAULT_SCALING } from "../../../api/queues.ts";
import { findCondition } from "../../../kube/conditions.ts";
import {
  action,
  integer,
  oneOf,
  pair,
  repeated,
  required,
  text,
  type Group,
  type Values,
} from "../../framework/flags.ts";
import { assignGiven, NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { updateAndWait } from "../../resources/crud.ts";
import type { Listing } from "../../output/printers.ts";
import { createTrigger, CREATION, NAMESPACE_ALIASES } from "./shared.ts";
import { PIN, referenceFrom } from "./function-reference.ts";
import { standardActions } from "../../resources/generic-commands.ts";

const SETTINGS = {
  function: text("the function to call"),
  ...PIN,
  topic: text("the topic or subject to consume"),
  mqtkind: oneOf(
    ["keda", "fission"],
    "the consumer: keda (default) for a KEDA connector, or fission for the built-in one",
  ),
  resptopic: text("the topic to publish the function's responses to"),
  errortopic: text("the topic to publish failures to"),
  maxretries: integer("the number of retries after a failed call (default 0)"),
  contenttype: text("the Content-Type of the request to the function (default application/json)", "c"),
  secret: text("the Secret with the broker's credentials"),
  metadata: repeated(pair("=", "a broker setting, such as bootstrapServers")),
  pollinginterval: integer("KEDA: seconds between checks of the queue (default 30)"),
  cooldownperiod: integer("KEDA: seconds without messages before scaling down (default 300)"),
  minreplicacount: integer("KEDA: the minimum number of connector pods (default 0)"),
  maxreplicacount: integer("KEDA: the maximum number of connector pods (default 100)"),
};

const QUEUES: Listing<QueueTrigger> = {
  kind: QueueTriggers,
  columns: {
    QUEUE: ({ spec }) => spec.messageQueueType,
    KIND: ({ spec }) => (spec.mqtkind === "keda" ? "keda" : "built-in"),
    TOPIC: ({ spec }) => spec.topic,
    FUNCTION: ({ spec }) => referencedName(spec.functionref),
    "LAST CALL": (trigger) => findCondition(trigger, "Delivered")?.reason,
  },
  wide: {
    RESPONSES: ({ spec }) => spec.respTopic,
    ERRORS: ({ spec }) => spec.errorTopic,
    RETRIES: ({ spec }) => spec.maxRetries ?? 0,
  },
};

function applySettings(spec: QueueTrigger["spec"], flags: Values<typeof SETTINGS>): QueueTrigger["spec"] {
  return assignGiven(spec, {
    functionref: (flags.function ?? spec.functionref) ? referenceFrom(flags, spec.functionref) : undefined,
    topic: flags.topic,
    mqtkind: flags.mqtkind,
    respTopic: flags.resptopic,
    errorTopic: flags.errortopic,
    maxRetries: flags.maxretries,
    contentType: flags.contenttype,
    secret: flags.secret,
    metadata: flags.metadata && { ...spec.metadata, ...Object.fromEntries(flags.metadata) },
    pollingInterval: flags.pollinginterval,
    cooldownPeriod: flags.cooldownperiod,
    minReplicaCount: flags.minreplicacount,
    maxReplicaCount: flags.maxreplicacount,
  });
}

const create = action({
  names: ["create"],
  summary: "call a function for each message of a topic",
  flags: {
    ...CREATION,
    mqtype: text("the type of broker, such as nats-jetstream (default kafka)"),
    ...SETTINGS,
    function: required(SETTINGS.function),
    topic: required(SETTINGS.topic),
  },
  run(flags, session) {
    const { topic, mqtype: messageQueueType = "kafka", mqtkind = "keda" } = flags;
    const defaults = {
      topic,
      messageQueueType,
      mqtkind,
      contentType: "application/json",
      ...(mqtkind === "keda" && DEFAULT_SCALING),
    };
    return createTrigger(QueueTriggers, flags, session, () => applySettings(defaults, flags));
  },
});

const update = action({
  names: ["update"],
  summary: "change a message queue trigger",
  flags: { ...NAME, ...SETTINGS, ...NO_WAIT },
  run: (flags, session) =>
    updateAndWait(QueueTriggers, flags, session, { edit: ({ spec }) => applySettings(spec, flags) }),
});

export const queueTriggerCommands: Group = {
  names: ["mqtrigger", "mqt"],
  summary: "manage message queue triggers, which call a function for each message",
  namespaceAliases: NAMESPACE_ALIASES,
  actions: [create, update, ...standardActions(QUEUES, "message queue trigger")],
};

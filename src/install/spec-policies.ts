/**
 * Builds the admission policies for the `fission.io` kinds. They hold the checks that a CRD's validation
 * rules cannot make, because those need the object's name or namespace, or fields that the schema does not
 * list.
 */

import {
  Environments,
  FunctionAliases,
  Functions,
  FunctionVersions,
  Packages,
  QueueTriggers,
  WatchTriggers,
} from "../api/kinds.ts";
import { GROUP, PrivateVolume, RESERVED_SECRETS } from "../api/names.ts";
import type { Manifest } from "../kube/kinds.ts";
import type { Kind } from "../kube/objects.ts";
import { cel, policyWithBinding, writesTo, type Check } from "./cel.ts";
import {
  ALIAS_CHECKS,
  VERSION_CHECKS,
  VERSION_PACKAGE_CHECK,
  versionDeletionPolicies,
} from "./version-policies.ts";

const BUILT_IN_QUEUES = ["kafka", "nats-jetstream"];
const KEDA_QUEUES = [
  "kafka",
  "aws-sqs-queue",
  "aws-kinesis-stream",
  "gcp-pubsub",
  "stan",
  "nats-jetstream",
  "rabbitmq",
  "redis",
];
const CONNECTOR_POD_FIELDS = ["nodeSelector", "tolerations", "affinity", "runtimeClassName", "containers"];

export function specPolicies(): Manifest[] {
  return [
    ...policy(Functions, functionChecks("spec"), podVariables("[object.spec]")),
    ...policy(
      FunctionVersions,
      [...functionChecks("spec.snapshot"), ...VERSION_CHECKS],
      podVariables("[object.spec.snapshot]"),
    ),
    ...policy(FunctionAliases, ALIAS_CHECKS),
    ...versionDeletionPolicies(),
    ...policy(
      Environments,
      [...keyIsolationChecks(), RUNTIME_CONTAINER_NAME_CHECK],
      podVariables("[object.spec.runtime, object.spec.?builder.orValue({})]"),
    ),
    ...policy(Packages, [
      inOwnNamespace("spec.environment", "[object.spec.environment]"),
      VERSION_PACKAGE_CHECK,
    ]),
    ...policy(WatchTriggers, [
      ["object.spec['namespace'] == request.namespace", "spec.namespace must be the trigger's own namespace"],
    ]),
    ...policy(QueueTriggers, QUEUE_CHECKS, {
      keda: "object.spec.?mqtkind.orValue('') == 'keda'",
      queue: "object.spec.?messageQueueType.orValue('')",
      pod: "object.spec.?podspec.orValue({})",
    }),
  ];
}

function policy({ plural }: Kind, checks: Check[], variables: Record<string, string> = {}): Manifest[] {
  const declared = Object.entries(variables).map(([name, expression]) => ({ name, expression }));
  return policyWithBinding(`cladding-${plural}`, {
    matchConstraints: writesTo(GROUP, [plural]),
    // Only a change of the spec is checked, so an object from before the policy can still be labelled and
    // deleted.
    matchConditions: [
      { name: "spec-changes", expression: "oldObject == null || object.spec != oldObject.spec" },
    ],
    variables: declared.length > 0 ? declared : undefined,
    validations: checks.map(([expression, message]) => ({ expression, message })),
  });
}

/** Returns the checks of a Function's spec, which is at `path` in the object. */
function functionChecks(path: string): Check[] {
  return [
    inOwnNamespace(`${path}.environment`, `[object.${path}.environment]`),
    inOwnNamespace(`${path}.package.packageref`, `[object.${path}['package'].?packageref.orValue({})]`),
    inOwnNamespace(`${path}.secrets`, listAt(`${path}.secrets`)),
    inOwnNamespace(`${path}.configmaps`, listAt(`${path}.configmaps`)),
    ...keyIsolationChecks(),
  ];
}

/** Returns the CEL for a list in the object. Go clients write `null` for an empty list. */
function listAt(path: string): string {
  return `(has(object.${path}) && dyn(object.${path}) != null ? object.${path} : [])`;
}

function inOwnNamespace(field: string, references: string): Check {
  return [
    `${references}.all(r, r[?'namespace'].orValue('') in ['', request.namespace])`,
    `${field} must stay in the object's own namespace: leave its namespace empty`,
  ];
}

/**
 * Returns the variables `containers` and `volumes`, each a list of lists. `holders` is the CEL for a list of
 * objects that may each have a `podspec` and a `container`.
 */
function podVariables(holders: string): Record<string, string> {
  const inPod = (field: string) => `h.?podspec.?${field}.orValue([])`;
  return {
    containers: `${holders}.map(h, (has(h.container) ? [h.container] : []) + ${inPod("containers")} + ${inPod("initContainers")})`,
    volumes: `${holders}.map(h, ${inPod("volumes")})`,
  };
}

/**
 * Returns the checks that keep a tenant's containers from reading Cladding's keys or the ServiceAccount
 * token.
 */
function keyIsolationChecks(): Check[] {
  const everyContainer = (test: string) => `variables.containers.all(list, list.all(c, ${test}))`;
  const everyVolume = (test: string) => `variables.volumes.all(list, list.all(v, ${test}))`;
  const every = (list: string, test: string) => `${list}.orValue([]).all(e, ${test})`;
  const allowed = (name: string) => `!(${name}.orValue('') in ${cel(RESERVED_SECRETS)})`;
  const secretsMessage = "a pod may not refer to the Secrets that hold Cladding's keys";
  const tokenMessage = "the service account token and Cladding's keys are mounted in the fetcher alone";
  return [
    [everyContainer(every("c.?env", allowed("e.?valueFrom.?secretKeyRef.?name"))), secretsMessage],
    [everyContainer(every("c.?envFrom", allowed("e.?secretRef.?name"))), secretsMessage],
    [everyVolume(allowed("v.?secret.?secretName")), secretsMessage],
    [everyVolume(every("v.?projected.?sources", allowed("e.?secret.?name"))), secretsMessage],
    [
      everyContainer(
        every("c.?volumeMounts", `!(e.?name.orValue('') in ${cel(Object.values(PrivateVolume))})`),
      ),
      tokenMessage,
    ],
    [
      everyVolume(
        every(
          "v.?projected.?sources",
          "!has(e.serviceAccountToken) || e.serviceAccountToken.?audience.orValue('') != ''",
        ),
      ),
      tokenMessage,
    ],
  ];
}

/** A container with any other name would be a second runtime beside the real one, on the same port. */
const RUNTIME_CONTAINER_NAME_CHECK: Check = [
  "object.spec.runtime.?image.orValue('') == '' || " +
    "object.spec.runtime.?podspec.?containers.orValue([]).all(c, c.?image.orValue('') != object.spec.runtime.image || " +
    "size(c.?command.orValue([])) > 0 || " +
    "c.?name.orValue('') in [object.metadata.name, object.spec.runtime.?container.?name.orValue('')])",
  "a container of runtime.podspec that runs the runtime's image must be named after the Environment, or have a command",
];

const QUEUE_CHECKS: Check[] = [
  [
    `variables.queue in (variables.keda ? ${cel(KEDA_QUEUES)} : ${cel(BUILT_IN_QUEUES)})`,
    `messageQueueType must be ${BUILT_IN_QUEUES.join(" or ")} or, with mqtkind keda, one of ${KEDA_QUEUES.join(", ")}`,
  ],
  [
    "variables.keda || variables.queue != 'kafka' || ([object.spec.topic] + (object.spec.?respTopic.orValue('') == '' ? [] : [object.spec.respTopic]))" +
      ".all(t, size(t) <= 249 && t.matches('^[a-zA-Z0-9][a-zA-Z0-9._-]*[a-zA-Z0-9]$'))",
    "a topic has 2 to 249 letters, digits, dots, dashes and underscores, and begins and ends with a letter or digit",
  ],
  [
    `variables.pod.all(field, field in ${cel(CONNECTOR_POD_FIELDS)}) && ` +
      "variables.pod.?containers.orValue([]).all(c, c.all(field, field in ['name', 'resources']))",
    `podspec may set only ${CONNECTOR_POD_FIELDS.join(", ")}, and of a container only its name and resources`,
  ],
];

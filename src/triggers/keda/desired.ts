/** Builds the objects of a KEDA trigger, with the same names that Fission gives them. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { EnvVar } from "kubernetes-types/core/v1.js";
import { referencedName } from "../../api/function-target.ts";
import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import { Annotation, CONNECTOR_TOKENS, Label } from "../../api/names.ts";
import { workloadDeployment } from "../../api/pods/deployment.ts";
import { RESTRICTED } from "../../api/pods/fetcher.ts";
import { compareText, hashObject, sha256 } from "../../base/data.ts";
import { controlledBy, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { ScaledObject, TriggerAuthentication } from "./kinds.ts";

export interface Connector {
  trigger: Stored<QueueTrigger>;
  /** The keys of the Secret that `spec.secret` names. */
  secretKeys: string[];
  image: string;
  pullPolicy: string;
  /** The origin of the router's internal listener: by its Service's DNS name, and as pods connect to it. */
  router: { named: string; dialled: string };
  tokenSha256: string;
  restricted: boolean;
}

const TOKEN_VARIABLE = "CLADDING_CONNECTOR_TOKEN";

/**
 * The hosts that bypass the proxy: every IP address, and Google's metadata host name. Clouds serve
 * credentials at these.
 */
const NO_PROXY_HOSTS = ["0.0.0.0/0", "::/0", "metadata.google.internal"];

export function authenticationRef({ namespace, name }: Ref): Ref {
  return { namespace, name: `${name}-auth-trigger` };
}

/** Returns the connector's Deployment. It has no `replicas`, because KEDA sets that. */
export function desiredConnector(connector: Connector): Deployment {
  const { trigger, image, pullPolicy, tokenSha256, restricted } = connector;
  const { name } = trigger.metadata;
  const { nodeSelector, tolerations, affinity, runtimeClassName, containers } = trigger.spec.podspec ?? {};
  const scheduling = { nodeSelector, tolerations, affinity, runtimeClassName };
  const labels = { app: name, [Label.connector]: name };
  const container = {
    name,
    image,
    imagePullPolicy: pullPolicy,
    env: environment(connector),
    resources: containers?.find((each) => each.name === name)?.resources,
    securityContext: restricted ? RESTRICTED : undefined,
  };
  const template = {
    // A process reads its environment only at the start, so a new token must roll the pods.
    metadata: { labels, annotations: { [Annotation.connectorToken]: tokenSha256.slice(0, 16) } },
    spec: { automountServiceAccountToken: false, containers: [container], ...scheduling },
  };
  const spec = { selector: { matchLabels: { app: name } }, template };
  const ref = refOf(trigger);
  return workloadDeployment({ ref, labels, spec, restricted, owner: [QueueTriggers, trigger] });
}

/**
 * Returns a shorter name for the trigger's HorizontalPodAutoscaler, if it needs one. KEDA names it
 * `keda-hpa-NAME`, and KEDA 2.20 and later reject a ScaledObject for which that name is longer than 63
 * characters.
 */
export function shortAutoscalerName(trigger: string): string | undefined {
  const name = `keda-hpa-${trigger}`;
  return name.length > 63 ? `${name.slice(0, 54)}-${sha256(trigger).slice(0, 8)}` : undefined;
}

export function desiredScaledObject({ trigger }: Connector, autoscalerName?: string): ScaledObject {
  const { pollingInterval, cooldownPeriod, minReplicaCount, maxReplicaCount, ...queue } = trigger.spec;
  const ref = refOf(trigger);
  return childOf(trigger, ref, {
    scaleTargetRef: { name: ref.name },
    ...(autoscalerName && { advanced: { horizontalPodAutoscalerConfig: { name: autoscalerName } } }),
    pollingInterval,
    cooldownPeriod,
    minReplicaCount,
    maxReplicaCount,
    triggers: [
      {
        type: queue.messageQueueType ?? "",
        metadata: queue.metadata ?? {},
        authenticationRef: queue.secret ? { name: authenticationRef(ref).name } : undefined,
      },
    ],
  });
}

export function desiredAuthentication({ trigger, secretKeys }: Connector): TriggerAuthentication | undefined {
  const { secret: name } = trigger.spec;
  if (!name) return undefined;
  const secretTargetRef = secretKeys.map((key) => ({ parameter: key, name, key }));
  return childOf(trigger, authenticationRef(refOf(trigger)), { secretTargetRef });
}

function childOf<Spec>(trigger: Stored<QueueTrigger>, ref: Ref, spec: Spec) {
  const metadata = {
    ...ref,
    labels: { [Label.connector]: trigger.metadata.name },
    annotations: { [Annotation.specDigest]: hashObject(spec) },
    ownerReferences: controlledBy(QueueTriggers, trigger),
  };
  return { metadata, spec };
}

/**
 * Returns the connector's environment variables.
 *
 * Connectors write HTTP_ENDPOINT to their logs and error topics, so the token cannot be part of that URL.
 * Instead, the router is set as their HTTP proxy, and Go sends the proxy URL's password as
 * Proxy-Authorization.
 */
function environment({ trigger, secretKeys, router }: Connector): EnvVar[] {
  const { spec, metadata } = trigger;
  const settings = Object.entries(spec.metadata ?? {}).sort(([a], [b]) => compareText(a, b));
  const brokers = settings.flatMap(
    ([, value]) => (/^http:/i.test(value) && URL.parse(value)?.hostname) || [],
  );
  const configured = [
    ...Object.entries({
      TOPIC: spec.topic,
      ERROR_TOPIC: spec.errorTopic,
      RESPONSE_TOPIC: spec.respTopic,
      SOURCE_NAME: metadata.name,
      MAX_RETRIES: String(spec.maxRetries ?? 0),
      // A connector does not start without a content type.
      CONTENT_TYPE: spec.contentType || "application/json",
      NO_PROXY: [...new Set([...NO_PROXY_HOSTS, ...brokers])].join(","),
    }).map(([name, value]) => literal(name, value)),
    ...settings.map(([key, value]) => literal(variableFor(key), value)),
    ...secretKeys.map((key) => fromSecret(variableFor(key), spec.secret ?? "", key)),
  ];
  const path = `/fission-function/${namespaceOf(trigger)}/${referencedName(spec.functionref)}`;
  const reserved = [
    literal("HTTP_ENDPOINT", router.named + path),
    fromSecret(TOKEN_VARIABLE, CONNECTOR_TOKENS, metadata.name),
    { name: "HTTP_PROXY", value: router.dialled.replace("//", `//connector:$(${TOKEN_VARIABLE})@`) },
  ];
  const overridable = configured.filter(({ name }) => !reserved.some((each) => each.name === name));
  return [...new Map(overridable.map((each) => [each.name, each])).values(), ...reserved];
}

/**
 * Returns a variable with an escaped value. Otherwise the kubelet would expand `$(NAME)` and turn `$$` into
 * `$`.
 */
function literal(name: string, value: string | undefined): EnvVar {
  return { name, value: value?.replace(/\$(?=[$(])/g, () => "$$") };
}

function fromSecret(variable: string, name: string, key: string): EnvVar {
  return { name: variable, valueFrom: { secretKeyRef: { name, key } } };
}

/** Returns the variable name for a setting: `queueURL` becomes `QUEUE_URL`. */
function variableFor(key: string): string {
  return key.replace(/(?<=[a-z\d])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])/g, "_").toUpperCase();
}

/** Resolves a pod spec's references to Secrets, ConfigMaps and the pod's own fields. */

import type { Container, EnvVar, Pod } from "kubernetes-types/core/v1.js";
import type { KubeClient } from "../../kube/client.ts";
import { ConfigMaps, Secrets } from "../../kube/kinds.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import { namespaceOf } from "../../kube/objects.ts";
import { ContainerWaitingError } from "./context.ts";

export interface PodScope {
  kube: KubeClient;
  pod: Pod;
  signal: AbortSignal;
}

export type Entries = Map<string, Buffer>;

interface Reference {
  name?: string;
  optional?: boolean;
}

export async function readEntries(
  { kube, pod, signal }: PodScope,
  kind: "secret" | "configmap",
  { name = "", optional }: Reference,
): Promise<Entries> {
  const ref = { namespace: namespaceOf(pod), name };
  const decode = (data: Record<string, string> = {}, encoding: BufferEncoding = "base64") =>
    Object.entries(data).map(([key, value]): [string, Buffer] => [key, Buffer.from(value, encoding)]);

  const secret = kind === "secret" ? await kube.get(Secrets, ref, { signal }) : undefined;
  const map = kind === "configmap" ? await kube.get(ConfigMaps, ref, { signal }) : undefined;
  if (!secret && !map && !optional)
    throw new ContainerWaitingError("CreateContainerConfigError", `${kind} "${name}" not found`);
  return new Map([...decode(secret?.data), ...decode(map?.data, "utf8"), ...decode(map?.binaryData)]);
}

/** Returns the value of a downward API field, such as `metadata.name`. */
export function fieldOf({ metadata = {}, spec }: Pod, path: string): string {
  const [, map, key = ""] = /^metadata\.(labels|annotations)\['(.+)'\]$/.exec(path) ?? [];
  if (map === "labels" || map === "annotations") return metadata[map]?.[key] ?? "";
  const fields: Record<string, string | undefined> = {
    "metadata.name": metadata.name,
    "metadata.namespace": metadata.namespace,
    "metadata.uid": metadata.uid,
    "spec.nodeName": spec?.nodeName,
    "spec.serviceAccountName": spec?.serviceAccountName,
    "status.hostIP": LOOPBACK,
    "status.podIP": LOOPBACK,
  };
  return fields[path] ?? "";
}

export async function envVariablesOf(
  scope: PodScope,
  { env = [], envFrom = [] }: Container,
): Promise<Record<string, string>> {
  const values = new Map<string, string>();
  for (const { prefix = "", secretRef, configMapRef } of envFrom) {
    const kind = secretRef ? "secret" : "configmap";
    const entries = await readEntries(scope, kind, secretRef ?? configMapRef ?? {});
    for (const [key, value] of entries) values.set(prefix + key, value.toString());
  }
  for (const variable of env) {
    const value = variable.valueFrom
      ? await valueFrom(scope, variable)
      : expand(variable.value ?? "", values);
    if (value !== undefined) values.set(variable.name, value);
  }
  return Object.fromEntries(values);
}

async function valueFrom(scope: PodScope, { valueFrom: from = {} }: EnvVar): Promise<string | undefined> {
  if (from.fieldRef) return fieldOf(scope.pod, from.fieldRef.fieldPath);
  const reference = from.secretKeyRef ?? from.configMapKeyRef;
  if (!reference) return undefined;

  const value = (await readEntries(scope, from.secretKeyRef ? "secret" : "configmap", reference)).get(
    reference.key,
  );
  if (value || reference.optional) return value?.toString();
  throw new ContainerWaitingError(
    "CreateContainerConfigError",
    `"${reference.name ?? ""}" has no key "${reference.key}"`,
  );
}

/** Replaces `$(NAME)` with the value of an earlier variable, and `$$` with a dollar sign. */
function expand(text: string, values: Map<string, string>): string {
  return text.replace(/\$\$|\$\(([^)]+)\)/g, (whole, name?: string) =>
    name ? (values.get(name) ?? whole) : "$",
  );
}

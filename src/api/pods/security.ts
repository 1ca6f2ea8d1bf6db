/** Finds the settings in a user's pod spec that would break tenant isolation. */

import type { Container, PodSpec, Volume } from "kubernetes-types/core/v1.js";
import type { Environment } from "../kinds.ts";
import { PrivateVolume, RESERVED_SECRETS } from "../names.ts";

/**
 * Returns the first unsafe setting, if any. Admission rejects these too, but not on objects that existed
 * before the policy.
 */
export function unsafeSetting({
  podspec: pod = {},
  container,
}: Pick<Environment["spec"]["runtime"], "podspec" | "container">): string | undefined {
  const containers = [container ?? [], pod.containers ?? [], pod.initContainers ?? []].flat();
  return [inPod(pod), ...(pod.volumes ?? []).map(inVolume), ...containers.map(inContainer)].find(Boolean);
}

function inPod(pod: Partial<PodSpec>): string | undefined {
  const fields = ["hostNetwork", "hostPID", "hostIPC", "serviceAccountName", "serviceAccount"] as const;
  return fields.find((field) => pod[field]);
}

function inVolume({ name, hostPath, secret, projected }: Volume): string | undefined {
  const sources = projected?.sources ?? [];
  if (hostPath) return `the hostPath volume ${name}`;
  // A token for another audience, such as a cloud's workload identity, gives no access to the cluster.
  if (sources.some(({ serviceAccountToken: token }) => token && !token.audience))
    return `the token in volume ${name}`;
  return reservedSecret([secret?.secretName, ...sources.map((source) => source.secret?.name)]);
}

function inContainer({
  securityContext = {},
  env = [],
  envFrom = [],
  volumeMounts = [],
}: Container): string | undefined {
  const capability = securityContext.capabilities?.add?.find((name) => name !== "NET_BIND_SERVICE");
  const mount = volumeMounts.find(({ name }) => Object.values<string>(PrivateVolume).includes(name));
  if (securityContext.privileged) return "privileged";
  if (securityContext.allowPrivilegeEscalation) return "allowPrivilegeEscalation";
  if (capability) return `the capability ${capability}`;
  if (mount) return `the mount of ${mount.name}`;
  return reservedSecret([
    ...env.map((each) => each.valueFrom?.secretKeyRef?.name),
    ...envFrom.map((each) => each.secretRef?.name),
  ]);
}

function reservedSecret(names: (string | undefined)[]): string | undefined {
  const name = names.find((each) => each && RESERVED_SECRETS.includes(each));
  return name && `the reference to Secret ${name}`;
}

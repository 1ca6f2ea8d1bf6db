/** Creates the CRDs and generated Secrets that must exist before any component starts. */

import { randomBytes } from "node:crypto";
import type { Secret } from "kubernetes-types/core/v1.js";
import { customResourceDefinitions } from "../api/crds.ts";
import { AUTH_SECRET } from "../api/names.ts";
import { MASTER_ENTRY } from "../auth/derive.ts";
import { LOGIN_SECRET, type Login } from "../auth/router-credentials.ts";
import { METRICS_ENTRY, METRICS_SECRET } from "../auth/metrics-token.ts";
import { MINUTE, poll, SECOND } from "../base/time.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import { CustomResourceDefinitions, manifest, Secrets } from "../kube/kinds.ts";
import { refOf, type Ref } from "../kube/objects.ts";

/** Applies the CRDs and waits until the API server serves them. */
export async function installCrds(kube: KubeClient, signal: AbortSignal): Promise<void> {
  await Promise.all(
    customResourceDefinitions().map(async (crd) => {
      await kube.apply(crd, { signal });
      const isEstablished = async () => {
        const conditions = (await kube.get(CustomResourceDefinitions, refOf(crd), { signal }))?.status
          ?.conditions;
        return conditions?.some(({ type, status }) => type === "Established" && status === "True");
      };
      if (await poll(isEstablished, { timeoutMs: 3 * SECOND, signal })) return;

      // An API server that was stopped while it established a CRD continues only when the CRD changes.
      const patch = { metadata: { annotations: { "cladding.dev/nudged-at": new Date().toISOString() } } };
      await kube.patch(CustomResourceDefinitions, refOf(crd), patch, { signal });
      if (!(await poll(isEstablished, { timeoutMs: MINUTE, signal }))) {
        throw new Error(
          `The CRD ${refOf(crd).name} was not established within a minute. See its conditions.`,
        );
      }
    }),
  );
}

/** Creates the master key if there is none. An existing key is never changed. */
export async function ensureMasterKey(kube: KubeClient, namespace: string, signal: AbortSignal) {
  await createSecret(kube, { namespace, name: AUTH_SECRET }, { [MASTER_ENTRY]: randomKey() }, signal);
}

/**
 * Creates the router's password and JWT signing key if there are none. An existing Secret gets only the
 * username.
 */
export async function ensureLogin(
  kube: KubeClient,
  { namespace, username }: { namespace: string; username: string },
  signal: AbortSignal,
): Promise<void> {
  const metadata = { name: LOGIN_SECRET, namespace };
  const login: Record<keyof Login, string> = { username, password: randomKey(), jwtSigningKey: randomKey() };
  const created = await createSecret(kube, metadata, login, signal);
  if (!created) await kube.patch(Secrets, metadata, { stringData: { username } }, { signal });
}

/**
 * Creates the metrics token if there is none, and copies it to the namespace `copyTo`. A ServiceMonitor or
 * PodMonitor can refer only to a Secret in its own namespace.
 */
export async function ensureMetricsToken(
  kube: KubeClient,
  { namespace, copyTo }: { namespace: string; copyTo?: string },
  signal: AbortSignal,
): Promise<void> {
  const metadata = { name: METRICS_SECRET, namespace };
  await createSecret(kube, metadata, { [METRICS_ENTRY]: randomKey() }, signal);
  if (!copyTo) return;
  const { data } = (await kube.get(Secrets, metadata, { signal })) ?? {};
  await kube.apply(manifest(Secrets, { metadata: { ...metadata, namespace: copyTo }, data }), { signal });
}

/** Returns the new Secret, or `undefined` if one with that name already exists. */
function createSecret(kube: KubeClient, metadata: Ref, data: Secret["data"], signal: AbortSignal) {
  return kube.create(Secrets, { metadata, stringData: data }, { signal }).catch(ignoreStatus(409));
}

function randomKey(): string {
  return randomBytes(32).toString("hex");
}

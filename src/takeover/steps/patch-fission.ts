/** Patches a running Fission so that it keeps serving during the takeover. A rollback reverts the patches. */

import type { MutatingWebhookConfiguration } from "kubernetes-types/admissionregistration/v1.js";
import type { ClusterRole } from "kubernetes-types/rbac/v1.js";
import { FissionTenants } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { SECOND } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { ClusterRoles, defineKind } from "../../kube/kinds.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import { listAll } from "../objects.ts";

const WEBHOOK_KINDS = ["Mutating", "Validating"].map((type) =>
  defineKind<MutatingWebhookConfiguration>("admissionregistration.k8s.io/v1", `${type}WebhookConfiguration`),
);

/**
 * A name that no FissionTenant has. An RBAC rule that is limited to it allows no list and no watch of the
 * others.
 */
const NO_TENANT = "none-during-the-takeover";

/**
 * How long to wait for Fission's watches to end. A watch continues after its RBAC rule is removed, but API
 * servers end the watches of a CRD five seconds after that CRD changes.
 */
export const WATCH_EXPIRY_MS = 10 * SECOND;

/**
 * Applies or reverts the patches. It finds roles by the label of retained objects, so call it while they have
 * that label.
 */
export async function setFissionPatches(
  kube: KubeClient,
  controlPlane: string,
  areApplied: boolean,
): Promise<void> {
  // Helm may delete the webhook's server before its configuration, and every write to a Function would fail
  // in between.
  await setWebhookPolicy(kube, controlPlane, areApplied ? "Ignore" : "Fail");
  // In dynamic mode, Fission's executor deletes a tenant's serving pods on every event for that tenant's
  // FissionTenant.
  for (const role of await listAll(kube, ClusterRoles, { labelSelector: Label.kept }))
    if (role.metadata.name.endsWith("-executor-fission-cr-cluster"))
      await setTenantsHidden(kube, role, areApplied);
}

async function setTenantsHidden(
  kube: KubeClient,
  role: Stored<ClusterRole>,
  areHidden: boolean,
): Promise<void> {
  const rules = (role.rules ?? []).map((rule) =>
    rule.resources?.join() === FissionTenants.plural
      ? { ...rule, resourceNames: areHidden ? [NO_TENANT] : undefined }
      : rule,
  );
  const { resourceVersion } = role.metadata;
  await kube.patch(ClusterRoles, refOf(role), { metadata: { resourceVersion }, rules });
}

async function setWebhookPolicy(
  kube: KubeClient,
  controlPlane: string,
  policy: "Ignore" | "Fail",
): Promise<void> {
  for (const kind of WEBHOOK_KINDS) {
    for (const object of await listAll(kube, kind)) {
      const changed = (object.webhooks ?? []).filter(
        ({ name, clientConfig, failurePolicy }) =>
          name.endsWith(".fission.io") &&
          clientConfig.service?.namespace === controlPlane &&
          failurePolicy !== policy,
      );
      for (const webhook of changed) webhook.failurePolicy = policy;
      if (changed.length > 0) await kube.update(kind, object);
    }
  }
}

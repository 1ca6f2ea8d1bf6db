/** What is changed in a running Fission so that the handover does not upset it. A rollback changes it back. */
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

/** A right that is confined to one name allows no list and no watch. */
const NO_TENANT = "none-during-the-takeover";

/** An open watch outlives its right. API servers end those of a CRD five seconds after it has changed. */
export const OLD_WATCHES_MS = 10 * SECOND;

/** Call it once what must survive has been marked, and with `false` before the marks are taken off. */
export async function setPrecautions(kube: KubeClient, controlPlane: string, areOn: boolean): Promise<void> {
  // Helm may remove the webhook's server before its configuration, and every write to a Function would fail in between.
  await setWebhookPolicy(kube, controlPlane, areOn ? "Ignore" : "Fail");
  // In dynamic mode, Fission's executor deletes a tenant's serving pods whenever it hears of its FissionTenant again.
  for (const role of await listAll(kube, ClusterRoles, { labelSelector: Label.kept }))
    if (role.metadata.name.endsWith("-executor-fission-cr-cluster")) await hideTenants(kube, role, areOn);
}

async function hideTenants(kube: KubeClient, role: Stored<ClusterRole>, areHidden: boolean): Promise<void> {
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

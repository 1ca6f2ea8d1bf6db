/** Helpers for tests in which several tenants use the same namespace name, one after another. */

import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { expect } from "vitest";
import { ID_LABEL } from "../../src/api/identities.ts";
import { FissionTenants } from "../../src/api/kinds.ts";
import { tenantSigner } from "../../src/cli/client/discovery.ts";
import { ConfigMaps, Namespaces } from "../../src/kube/kinds.ts";
import { clusterRef, type KubeObject, type Stored } from "../../src/kube/objects.ts";
import { restored } from "./backup/fake-velero.ts";
import type { TestCluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";

export function namesOn(cluster: TestCluster) {
  const { kube } = cluster;
  return {
    /** Returns a signer with the `storageKey` that the namespace has now. */
    signerOf: (namespace: string) => tenantSigner({ kube, namespace }),
    idsOf: async (namespace: string) =>
      (await kube.list(ConfigMaps, { namespace, labelSelector: ID_LABEL })).items,
    restoreIds: (ids: Stored<ConfigMap>[]) =>
      Promise.all(ids.map((id) => kube.create<KubeObject>(ConfigMaps, restored("configmaps", id)))),
    identified: (name: string, reason: string) =>
      cluster.waitForReason(FissionTenants, clusterRef(name), reason, "Identified"),
    deleteNamespace: async (name: string) => {
      await kube.delete(Namespaces, clusterRef(name));
      await eventually(async () => expect(await kube.get(Namespaces, clusterRef(name))).toBeUndefined());
    },
  };
}

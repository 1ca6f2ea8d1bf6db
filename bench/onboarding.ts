/** Onboards a tenant through the controller or, as a baseline, by sending the same writes directly. */

import { customResourceDefinitions } from "../src/api/crds.ts";
import { FissionTenants, type FissionTenant } from "../src/api/kinds.ts";
import { Label, TENANT_FINALIZER } from "../src/api/names.ts";
import { deriveKey } from "../src/auth/derive.ts";
import { silentLogger } from "../src/base/log.ts";
import { ignoreStatus, type KubeClient } from "../src/kube/client.ts";
import { findCondition, progressing, ready, writeStatus } from "../src/kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../src/kube/informer.ts";
import { defineKind, Namespaces } from "../src/kube/kinds.ts";
import { clusterRef } from "../src/kube/objects.ts";
import { provisioningSteps } from "../src/tenancy/controller/desired.ts";
import { eventually } from "../test/support/eventually.ts";

/** A copy of the FissionTenant kind in an API group that no controller watches. */
const BaselineTenants = defineKind<FissionTenant>("bench.cladding.dev/v1", "FissionTenant");

export class Onboarding {
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  readonly #waiting = new Map<string, () => void>();

  constructor(kube: KubeClient, signal: AbortSignal) {
    this.#kube = kube;
    this.#signal = signal;
    new Informer({ kube, signal, log: silentLogger, kind: FissionTenants })
      .open(CLUSTER_SCOPE)
      .onChange(({ object }) => {
        if (findCondition(object, "Ready")?.status === "True") this.#waiting.get(object.metadata.name)?.();
      });
  }

  async prepare(): Promise<void> {
    const crd = customResourceDefinitions().find(({ spec }) => spec.names.kind === BaselineTenants.kind);
    if (!crd) throw new Error("there is no FissionTenant CRD");
    const [group, names] = ["bench.cladding.dev", { ...crd.spec.names, shortNames: undefined }];
    await this.#kube.apply({
      ...crd,
      metadata: { name: `${BaselineTenants.plural}.${group}` },
      spec: { ...crd.spec, group, names },
    });
    await eventually(() => this.direct("warm-up"));
  }

  /** Creates a namespace and its FissionTenant, and waits until a watch shows `Ready`. */
  async throughController(name: string): Promise<void> {
    const isReady = new Promise<void>((resolve) => this.#waiting.set(name, resolve));
    await this.#kube.create(Namespaces, { metadata: { name, labels: { [Label.enabled]: "true" } } });
    // A controller that watches the label may have created the FissionTenant already.
    await this.#kube
      .create(FissionTenants, { metadata: { name }, spec: { namespace: name } })
      .catch(ignoreStatus(409));
    await isReady;
  }

  /**
   * Sends the controller's writes as an administrator. Writes that the controller sends in parallel are
   * parallel here too, unless `sequential` is set.
   */
  async direct(name: string, sequential = false): Promise<void> {
    const [kube, signal] = [this.#kube, this.#signal];
    await kube.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
    await kube.create(BaselineTenants, { metadata: { name }, spec: { namespace: name } });
    const baseline = await kube.patch(BaselineTenants, clusterRef(name), {
      metadata: { finalizers: [TENANT_FINALIZER] },
    });

    const [rights, ...others] = provisioningSteps(
      baseline,
      { functionNamespace: name, builderNamespace: name, workloadNamespaces: [] },
      {
        controlPlane: "cladding",
        networkPolicy: true,
        defaults: {},
        keys: (service, tenant) => [deriveKey(Buffer.from("bench"), service, tenant)],
      },
    );
    for (const objects of [rights.objects, others.flatMap((step) => step.objects)]) {
      if (sequential) for (const object of objects) await kube.apply(object);
      else await Promise.all(objects.map((object) => kube.apply(object)));
    }
    const conditions = Object.fromEntries(
      [rights, ...others].map(({ condition, done }) => [condition, done]),
    );
    const context = { kube, kind: BaselineTenants, signal };
    const written = await writeStatus(context, baseline, {
      ...conditions,
      Ready: progressing("WatchPending", ""),
    });
    await writeStatus(context, written ?? baseline, { Ready: ready("Onboarded", "") });
  }
}

/** Onboarding a tenant, and the same writes with no controller in between. */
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

/** FissionTenant's schema in a group that no controller watches. */
const Twins = defineKind<FissionTenant>("bench.cladding.dev/v1", "FissionTenant");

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
    const crd = customResourceDefinitions().find(({ spec }) => spec.names.kind === Twins.kind);
    if (!crd) throw new Error("there is no FissionTenant CRD");
    const [group, names] = ["bench.cladding.dev", { ...crd.spec.names, shortNames: undefined }];
    await this.#kube.apply({
      ...crd,
      metadata: { name: `${Twins.plural}.${group}` },
      spec: { ...crd.spec, group, names },
    });
    await eventually(() => this.direct("warm-up"));
  }

  /** From creating the namespace until a watch shows `Ready`. */
  async throughController(name: string): Promise<void> {
    const isReady = new Promise<void>((resolve) => this.#waiting.set(name, resolve));
    await this.#kube.create(Namespaces, { metadata: { name, labels: { [Label.enabled]: "true" } } });
    // A controller that acts on the label may have been quicker.
    await this.#kube
      .create(FissionTenants, { metadata: { name }, spec: { namespace: name } })
      .catch(ignoreStatus(409));
    await isReady;
  }

  /** As an administrator. Writes that the controller sends side by side are sent so here, unless `inTurn`. */
  async direct(name: string, inTurn = false): Promise<void> {
    const [kube, signal] = [this.#kube, this.#signal];
    await kube.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
    await kube.create(Twins, { metadata: { name }, spec: { namespace: name } });
    const twin = await kube.patch(Twins, clusterRef(name), { metadata: { finalizers: [TENANT_FINALIZER] } });

    const [rights, ...others] = provisioningSteps(
      twin,
      { functionNamespace: name, builderNamespace: name, away: [] },
      {
        controlPlane: "cladding",
        networkPolicy: true,
        defaults: {},
        keys: (service, tenant) => [deriveKey(Buffer.from("bench"), service, tenant)],
      },
    );
    for (const objects of [rights.objects, others.flatMap((step) => step.objects)]) {
      if (inTurn) for (const object of objects) await kube.apply(object);
      else await Promise.all(objects.map((object) => kube.apply(object)));
    }
    const made = Object.fromEntries([rights, ...others].map(({ condition, done }) => [condition, done]));
    const pass = { kube, kind: Twins, signal };
    const written = await writeStatus(pass, twin, { ...made, Ready: progressing("WatchPending", "") });
    await writeStatus(pass, written ?? twin, { Ready: ready("Onboarded", "") });
  }
}

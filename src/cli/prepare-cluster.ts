import { UserError } from "../base/errors.ts";
import { stdoutLogger as log } from "../base/log.ts";
import { terminationSignal } from "../base/time.ts";
import { ensureMasterKey, installCrds } from "../install/apply.ts";
import { ensureNamespace, seedTenants } from "../install/seed.ts";
import { hasStatus, KubeClient } from "../kube/client.ts";
import { inCluster } from "../kube/cluster.ts";
import { configuredNamespaces, flagSetting, namespacesSetting, tenancyMode } from "./settings.ts";

/** Makes what a chart cannot render: CRDs too large for a release, a random key, and objects of those CRDs. */
export async function prepareCluster(): Promise<void> {
  const cluster = inCluster();
  if (!cluster) throw new UserError("This command is run by the chart's hook, in a pod.");
  const kube = KubeClient.connect(cluster);
  const signal = terminationSignal();

  if (flagSetting("CLADDING_INSTALL_CRDS", true)) {
    await installCrds(kube, signal);
    log.info("the CRDs are established");
  }
  if (flagSetting("CLADDING_GENERATE_MASTER_KEY", true))
    await ensureMasterKey(kube, cluster.namespace, signal);

  // In static mode these namespaces are served whatever else is said, so they always need their rights and keys.
  const always = tenancyMode() === "static";
  const seeded =
    always || (tenancyMode() === "dynamic" && flagSetting("CLADDING_SEED_TENANTS", true))
      ? configuredNamespaces()
      : [];
  if (flagSetting("CLADDING_CREATE_NAMESPACES", true)) {
    for (const name of [...seeded, ...namespacesSetting("CLADDING_PROPAGATION_NAMESPACES")])
      await ensureNamespace(kube, name, signal);
  }
  await seedTenants(kube, seeded, { always, signal }).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw error;
    throw new UserError(
      'The CRDs are missing. Run "kubectl apply --server-side -f crds/", or set crds.install=true.',
    );
  });
  log.info("the cluster is prepared", { seeded });
}

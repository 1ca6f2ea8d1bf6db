/** The entry point of the chart's hook Jobs: the installer, and the two takeover hooks. */

import { GLOBAL_SHARD } from "../api/ledger.ts";
import { Port } from "../api/names.ts";
import { CONTROLLER_SERVICE } from "../api/protocol.ts";
import { TENANCY_MIGRATION_RECORDS, GROUP_RECORDS, TENANT_RECORDS } from "../api/ledger-records.ts";
import { UserError } from "../base/errors.ts";
import { httpClient } from "../base/http-client.ts";
import { stdoutLogger as log } from "../base/log.ts";
import { sleepOrAbort, terminationSignal } from "../base/time.ts";
import { ensureLogin, ensureMasterKey, ensureMetricsToken, installCrds } from "../install/bootstrap.ts";
import { migrateFromStaticMode, deployedEnvOf } from "../install/tenancy-migration.ts";
import { grantExisting, labelExisting, predatesGrants } from "../install/grant-existing.ts";
import { ensureNamespaceMetadata, seedTenants, type Installer } from "../install/seed-tenants.ts";
import { hasStatus, KubeClient } from "../kube/client.ts";
import { inCluster } from "../kube/rest-config.ts";
import { Deployments } from "../kube/kinds.ts";
import { resolverFromEnvironment } from "../kube/address-resolver.ts";
import {
  choiceSetting,
  configuredNamespaces,
  flagSetting,
  namespacesSetting,
  objectSetting,
  tenancyMode,
  tenantDefaults,
  textSetting,
  isStaticMode,
} from "../component/env.ts";
import { openLedger } from "../api/open-ledger.ts";
import { fetchBudgetUsage } from "../cli/client/usage.ts";
import { runHook } from "../takeover/steps/hooks.ts";
import { runsFission, variablesOf } from "../takeover/discover.ts";
import { WATCH_EXPIRY_MS } from "../takeover/steps/patch-fission.ts";
import { ChartValues } from "../takeover/helm/values.ts";

/**
 * Runs the hook that CLADDING_HOOK names. The installer creates what a chart cannot render: CRDs that are too
 * large for a Helm release, random keys, and objects of those CRDs.
 */
export async function prepareCluster(): Promise<void> {
  const cluster = inCluster();
  if (!cluster) throw new UserError("This command is run by the chart's hook, in a pod.");
  const kube = KubeClient.connect(cluster);
  const signal = terminationSignal();
  const hook = choiceSetting("CLADDING_HOOK", ["installer", "check", "takeover"]);
  if (hook !== "installer") {
    const ledgerOptions = { kube, log, signal, controlPlane: cluster.namespace };
    return runHook(hook, ledgerOptions, new ChartValues(objectSetting("CLADDING_VALUES")));
  }

  const executor = await kube.get(Deployments, { namespace: cluster.namespace, name: "executor" });
  if (runsFission(executor) && !flagSetting("CLADDING_TAKEOVER", false))
    throw new UserError(
      "Fission runs here, and this upgrade would delete its archives and keys. Set takeover.enabled=true.",
    );
  const installer = { kube, signal, createNamespaces: flagSetting("CLADDING_CREATE_NAMESPACES", true) };

  if (flagSetting("CLADDING_INSTALL_CRDS", true)) {
    await installCrds(kube, signal);
    log.info("the CRDs are established");
    // Wait for the watches of Fission's executor to end. Until then, it would see the installer's writes to
    // FissionTenants.
    if (executor && runsFission(executor) && !isStaticMode(variablesOf(executor)))
      await sleepOrAbort(WATCH_EXPIRY_MS, signal);
  }
  if (flagSetting("CLADDING_GENERATE_MASTER_KEY", true))
    await ensureMasterKey(kube, cluster.namespace, signal);
  const [copyTo] = namespacesSetting("CLADDING_MONITOR_NAMESPACE");
  await ensureMetricsToken(kube, { namespace: cluster.namespace, copyTo }, signal);
  const username = textSetting("CLADDING_GENERATE_LOGIN_FOR", "");
  if (username) await ensureLogin(kube, { namespace: cluster.namespace, username }, signal);
  for (const name of namespacesSetting("CLADDING_PROPAGATION_NAMESPACES"))
    await ensureNamespaceMetadata(installer, name);

  await prepareTenants(installer, cluster.namespace).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw error;
    throw new UserError(
      'The CRDs are missing. Run "kubectl apply --server-side -f crds/", or set crds.install=true.',
    );
  });
}

async function prepareTenants(installer: Installer, controlPlane: string): Promise<void> {
  const ledgerOptions = { ...installer, log, controlPlane };
  const records = await openLedger(ledgerOptions, TENANT_RECORDS);

  const mode = tenancyMode();
  const seeds = mode === "static" || (mode === "dynamic" && flagSetting("CLADDING_SEED_TENANTS", true));
  const listing = seeds ? configuredNamespaces() : { namespaces: [], placement: {} };
  const seeded = await seedTenants(installer, listing, { always: mode === "static", records });
  log.info("the tenants are seeded", { seeded });

  const running = await deployedEnvOf(installer, controlPlane);
  if (!running) return;
  if (mode !== "static" && isStaticMode(running)) await migrateTenancyMode(installer, controlPlane, running);
  const controller = await deployedEnvOf(installer, controlPlane, "tenantcontroller");
  if (
    flagSetting("CLADDING_REQUIRE_NAMESPACE_LABEL", false) &&
    controller?.CLADDING_REQUIRE_NAMESPACE_LABEL === "false"
  )
    await labelExisting(installer);
  if (predatesGrants(running)) await grantCurrentUsage(installer, controlPlane, running);
}

/**
 * Grants each existing tenant what it already uses, so that an upgrade to stricter defaults breaks nothing.
 */
async function grantCurrentUsage(
  installer: Installer,
  controlPlane: string,
  running: NodeJS.ProcessEnv,
): Promise<void> {
  const service = { namespace: controlPlane, name: CONTROLLER_SERVICE };
  const controller = httpClient(resolverFromEnvironment().service(service, Port.service));
  const listed = configuredNamespaces(running).namespaces;
  let isControllerReachable = !flagSetting("CLADDING_TAKEOVER", false);
  const warnings = await grantExisting(installer, {
    controlPlane,
    from: { isStatic: isStaticMode(running), defaults: tenantDefaults(running) },
    to: { isStatic: tenancyMode() === "static", defaults: tenantDefaults() },
    wasServed: (tenant) => !isStaticMode(running) || listed.includes(tenant),
    async useOf(tenant) {
      // After one failure, stop asking the tenant controller. A timeout for each of many tenants would exceed
      // the Job's deadline.
      if (!isControllerReachable) return {};
      const usage = await fetchBudgetUsage(controller, tenant).catch(() => undefined);
      isControllerReachable &&= usage !== undefined;
      return usage?.use ?? {};
    },
    groups: await openLedger({ ...installer, log, controlPlane }, GROUP_RECORDS),
  });
  for (const warning of warnings) log.warn(warning);
}

/** Moves the install from static tenancy to FissionTenants, and records that in the ledger. */
async function migrateTenancyMode(
  installer: Installer,
  controlPlane: string,
  running: NodeJS.ProcessEnv,
): Promise<void> {
  const mode = tenancyMode();
  const migrations = await openLedger({ ...installer, log, controlPlane }, TENANCY_MIGRATION_RECORDS);
  const record = await migrateFromStaticMode(installer, configuredNamespaces(running), mode);
  await migrations.write(GLOBAL_SHARD, record, installer.signal);
  log.info("FissionTenants now decide which namespaces are served", { from: record.from, to: mode });
  for (const difference of record.differences) log.warn(difference);
}

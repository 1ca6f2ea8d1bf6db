/** The `clad tenant` group, and its commands that list, disable, suspend and resume tenants. */

import { FissionTenants, Functions, type FissionTenant } from "../../../api/kinds.ts";
import { Label, TENANT_FINALIZER } from "../../../api/names.ts";
import { describeClaim, routeClaimsOf } from "../../../api/tenants.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { currentCondition, findCondition } from "../../../kube/conditions.ts";
import { Namespaces } from "../../../kube/kinds.ts";
import { clusterRef, refOf } from "../../../kube/objects.ts";
import { action, toggle, type Group } from "../../framework/flags.ts";
import { NO_WAIT } from "../../resources/common-flags.ts";
import { listObjects } from "../../resources/crud.ts";
import { OUTPUT, printObjects, type Listing } from "../../output/printers.ts";
import { allTenants, tenantsNaming, connectToTenant, mustBeTenant } from "../../resources/tenants.ts";
import { warnOnce, print } from "../../output/terminal.ts";
import { requireReady } from "../../resources/wait.ts";
import { audit } from "./audit.ts";
import { enable } from "./enable.ts";
import { purge } from "./purge.ts";
import { remap } from "./remap.ts";
import { status } from "./status.ts";
import { usage } from "./usage.ts";
import { waitForTenantDeletion } from "./save.ts";

const disable = action({
  names: ["disable"],
  summary: "stop serving a namespace, but keep its objects, archives and settings",
  flags: { force: toggle("disable it even if it has functions", "f"), ...NO_WAIT },
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const { kube, namespace } = connection;
    const tenant = await mustBeTenant(connection);
    if (findCondition(tenant, "Listed")?.status === "True") {
      throw new UserError(
        `In static mode, the chart lists the tenants. First remove ${namespace} from the chart value defaultNamespace or additionalFissionNamespaces.`,
      );
    }
    const functions = (await listObjects(connection, Functions)).length;
    if (functions > 0 && !flags.force) {
      throw new UserError(
        `Tenant ${namespace} has ${functions} function(s), which would stop serving requests. Delete them, or pass --force.`,
      );
    }

    // The tenant controller saves a tenant's settings on deletion. Without the finalizer, it has no chance
    // to.
    if (!tenant.metadata.finalizers?.includes(TENANT_FINALIZER)) {
      const { labels } = tenant.metadata;
      if (labels ?? Object.keys(tenant.spec).length > 1)
        warnOnce(
          `The tenant was never served, so these settings are not kept: ${JSON.stringify({ labels, ...tenant.spec })}`,
        );
    }

    // Set the label to "false" and do not remove it. In cluster mode, a namespace without the label becomes a
    // tenant again.
    const unlabel = { metadata: { labels: { [Label.enabled]: "false" } } };
    await kube.patch(Namespaces, clusterRef(namespace), unlabel).catch(ignoreStatus(404));
    await Promise.all(
      (await tenantsNaming(connection)).map((each) => kube.delete(FissionTenants, refOf(each))),
    );
    if (functions > 0 && !flags.nowait)
      warnOnce("Waiting for the tenant's requests to finish and its pods to stop.");
    if (!flags.nowait) await waitForTenantDeletion(connection);
    print(`Tenant "${namespace}" disabled`);
  },
});

const suspend = action({
  names: ["suspend"],
  summary: "stop a tenant's pods and make its routes respond with 503, but keep everything else",
  flags: NO_WAIT,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const { kube, namespace } = connection;
    const tenant = await mustBeTenant(connection);
    if (findCondition(tenant, "Listed"))
      throw new UserError(
        "In static mode, the chart lists the tenants. Set tenancy.mode=dynamic to suspend a tenant.",
      );

    await kube.patch(FissionTenants, refOf(tenant), { spec: { suspended: true } });
    const isConfirmed = async () =>
      currentCondition(await kube.get(FissionTenants, refOf(tenant)), "Ready")?.status === "False";
    if (!flags.nowait && !(await poll(isConfirmed, { timeoutMs: MINUTE })))
      warnOnce("The tenant controller has not confirmed the suspension. The routers apply it regardless.");
    print(`Tenant "${namespace}" suspended`);
  },
});

const resume = action({
  names: ["resume"],
  summary: "serve a suspended tenant again",
  flags: NO_WAIT,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const ref = refOf(await mustBeTenant(connection));
    const tenant = await connection.kube.patch(FissionTenants, ref, { spec: { suspended: null } });
    if (!flags.nowait) await requireReady(connection, FissionTenants, tenant);
    print(`Tenant "${connection.namespace}" resumed`);
  },
});

const TENANTS: Listing<FissionTenant> = {
  kind: FissionTenants,
  columns: { NAMESPACE: ({ spec }) => spec.namespace },
  wide: {
    "PODS IN": ({ status }) => status?.functionNamespace,
    OWNS: ({ spec }) => routeClaimsOf(spec).map(describeClaim).join(","),
  },
};

const list = action({
  names: ["list"],
  summary: "list the tenants",
  flags: OUTPUT,
  async run(flags, session) {
    const tenants = await allTenants((await session.connect()).kube);
    await printObjects(TENANTS, tenants, flags);
    // Print the conditions that need an administrator even though the tenant is ready.
    for (const tenant of tenants.filter((each) => findCondition(each, "Ready")?.status === "True")) {
      for (const { status, message } of tenant.status?.conditions ?? [])
        if (status === "False") warnOnce(`\n${tenant.metadata.name}: ${message}`);
    }
  },
});

export const tenantCommands: Group = {
  names: ["tenant"],
  summary: "manage tenants, which are the namespaces that Cladding serves",
  actions: [enable, disable, list, status, usage, audit, suspend, resume, remap, purge],
};

import { InvalidArgumentError } from "commander";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import {
  governing,
  isReservedNamespace,
  namespacesAway,
  placementLabels,
  type Placement,
  type TenantSpec,
} from "../../api/tenants.ts";
import { UserError } from "../../base/errors.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, refOf, type Stored } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { action, integer, list, text, type Flag, type Values } from "../support/flags.ts";
import { findControlPlane } from "../support/install.ts";
import { assignGiven, NO_WAIT, requireReady } from "../support/objects.ts";
import { note, print } from "../support/output.ts";
import { checkedName } from "../support/session.ts";
import { allTenants, awaitDeparture, claimsOn, connectToTenant } from "../support/tenants.ts";

const size = (help: string): Flag<string> => ({
  ...text(help),
  placeholder: "<size>",
  parse(value) {
    if (!(parseQuantity(value) >= 0) || value.endsWith("m"))
      throw new InvalidArgumentError("Give a size such as 500Mi or 10Gi.");
    return value;
  },
});

const FLAGS = {
  "function-namespace": text('run its function pods in this namespace, or with "" in its own'),
  "builder-namespace": text("the same for its builder pods"),
  "function-pods": integer("budget: pods that hold a function (0: no limit, as for every budget)"),
  "concurrent-requests": integer("budget: requests at one time, on each router"),
  "requests-per-second": integer("budget: requests a second, on each router"),
  "concurrent-builds": integer("budget: builds at one time"),
  "archive-bytes": size("budget: the size of its archives, such as 10Gi"),
  own: list(
    text(
      'a host, /prefix or host/prefix where only this tenant is served; replaces the list, and "" empties it',
    ),
  ),
  ...NO_WAIT,
};

export const enable = action({
  names: ["enable"],
  summary: "make a namespace a tenant, or change one, and wait until it is served",
  flags: FLAGS,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const { kube, namespace } = connection;
    const spec = specFrom(namespace, flags);
    await awaitDeparture(connection);
    const whole = { ...governing(await claimsOn(connection))?.spec, ...spec };
    await checkNamespaces(kube, whole);

    const save = async (dryRun?: "All") => {
      const existing = governing(await claimsOn(connection));
      if (!existing) return kube.create(FissionTenants, { metadata: { name: namespace }, spec }, { dryRun });
      const wasHeld = existing.metadata.annotations?.[Annotation.madeBy] === "flip";
      const annotations = {
        [Annotation.checkRequested]: new Date().toISOString(),
        ...(wasHeld && { [Annotation.madeBy]: null }),
      };
      return kube.patch(FissionTenants, refOf(existing), { metadata: { annotations }, spec }, { dryRun });
    };
    // The label alone makes a tenant, so it is not set for a spec that would be refused.
    await save("All");
    await label(kube, namespace, { [Label.enabled]: "true" });
    for (const away of namespacesAway(namespace, whole)) {
      for (const { namespace: name, key, value } of placementLabels(namespace, away))
        await label(kube, name, { [key]: value });
    }
    // In cluster mode the controller may get there first.
    const tenant = (await save().catch(ignoreStatus(409))) ?? (await save());

    if (flags.nowait) return print(`Tenant "${namespace}" enabled`);
    if (tenant.spec.suspended) return print(`Tenant "${namespace}" is saved, and stays suspended`);
    await requireReady(connection, FissionTenants, tenant);
    print(`Tenant "${namespace}" is ready`);
    remarkOn(await kube.get(FissionTenants, refOf(tenant)));
  },
});

function specFrom(namespace: string, flags: Values<typeof FLAGS>): TenantSpec {
  const place = (name: string | undefined) => name && checkedName(name, "namespace");
  const budget = assignGiven<NonNullable<TenantSpec["budget"]>>(
    {},
    {
      functionPods: flags["function-pods"],
      concurrentRequests: flags["concurrent-requests"],
      requestsPerSecond: flags["requests-per-second"],
      concurrentBuilds: flags["concurrent-builds"],
      archiveBytes: flags["archive-bytes"],
    },
  );
  return assignGiven<TenantSpec>(
    { namespace },
    {
      functionNamespace: place(flags["function-namespace"]),
      builderNamespace: place(flags["builder-namespace"]),
      budget: Object.keys(budget).length > 0 ? budget : undefined,
      routes: flags.own?.map((claim) => {
        const [, host, pathPrefix] = /^([^/]+)?(\/.*)?$/s.exec(claim) ?? [];
        return { host: host?.toLowerCase(), pathPrefix };
      }),
    },
  );
}

/** Before anything is labelled, since a label on someone else's namespace would disturb them. */
async function checkNamespaces(kube: KubeClient, spec: Placement & { namespace: string }): Promise<void> {
  const controlPlane = await findControlPlane(kube).catch(() => "");
  const tenants = await allTenants(kube);
  for (const name of [spec.namespace, ...namespacesAway(spec.namespace, spec)]) {
    const isHome = name === spec.namespace;
    const refuse = (cause: string) =>
      new UserError(
        `${name} ${cause}, and cannot ${isHome ? "be a tenant" : "run this tenant's pods"}. Use another namespace.`,
      );
    if (isReservedNamespace(name, controlPlane)) throw refuse("belongs to Kubernetes or to Cladding");

    const owner = (await kube.get(Namespaces, clusterRef(name)))?.metadata.labels?.[Label.tenant];
    if (owner && owner !== spec.namespace) throw refuse(`has the label ${Label.tenant}=${owner}`);
    if (!isHome && tenants.some((tenant) => tenant.spec.namespace === name))
      throw refuse("is a tenant itself");
  }
}

async function label(kube: KubeClient, name: string, labels: Record<string, string>): Promise<void> {
  const metadata = { name, labels };
  if (await kube.create(Namespaces, { metadata }).catch(ignoreStatus(409)))
    print(`Namespace "${name}" created`);
  else await kube.patch(Namespaces, clusterRef(name), { metadata });
}

function remarkOn(tenant: Stored<FissionTenant> | undefined): void {
  const routes = currentCondition(tenant, "RoutesOwned");
  if (routes?.status === "False") note(routes.message);
  const listed = currentCondition(tenant, "Listed");
  if (listed?.reason === "SpecNotApplied") note(listed.message);
}

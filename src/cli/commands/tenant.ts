import {
  Environments,
  FissionTenants,
  Functions,
  HttpTriggers,
  type FissionTenant,
} from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { findCondition } from "../../kube/conditions.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, isDeleting, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import { governing, isReservedNamespace } from "../../tenancy/tenant-set.ts";
import { action, text, toggle, type Group } from "../support/flags.ts";
import { findControlPlane } from "../support/install.ts";
import { assignGiven, listObjects, NO_WAIT, requireReady } from "../support/objects.ts";
import { asManifest, note, OUTPUT, print, printData, printObjects, table } from "../support/output.ts";
import type { Connection, Session } from "../support/session.ts";

/** A tenant is never taken from the kubeconfig's default: that is too easy to hit by accident. */
function connectTo(session: Session): Promise<Connection> {
  if (!session.options.namespace) throw new UserError("Name the tenant's namespace with -n.");
  return session.connect();
}

async function allTenants(kube: KubeClient): Promise<Stored<FissionTenant>[]> {
  const found = await kube.list(FissionTenants).catch(ignoreStatus(404));
  if (!found) throw new UserError("multi-namespace tenancy not installed; upgrade the chart");
  return found.items;
}

async function claimsOn({ kube, namespace }: Connection): Promise<Stored<FissionTenant>[]> {
  return (await allTenants(kube)).filter((tenant) => tenant.spec.namespace === namespace);
}

function notATenant(namespace: string): UserError {
  return new UserError(
    `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}" to make it one.`,
  );
}

async function awaitDeparture(connection: Connection): Promise<void> {
  const { namespace } = connection;
  if (
    await poll(async () => !(await claimsOn(connection)).some(isDeleting), {
      timeoutMs: 11 * MINUTE,
      everyMs: 200,
    })
  )
    return;
  throw new UserError(`Tenant ${namespace} is still leaving. See "clad tenant status -n ${namespace}".`);
}

const enable = action({
  names: ["enable"],
  summary: "make a namespace a tenant, creating it if needed, and wait until it is served",
  flags: {
    "function-namespace": text("stored in the tenant; this release runs pods in the tenant's own namespace"),
    "builder-namespace": text("stored in the tenant; this release has no builders"),
    ...NO_WAIT,
  },
  async run(flags, session) {
    const connection = await connectTo(session);
    const { kube, namespace } = connection;
    await awaitDeparture(connection);
    if (isReservedNamespace(namespace, await findControlPlane(kube).catch(() => ""))) {
      throw new UserError(
        `${namespace} belongs to Kubernetes or to Cladding, and cannot be a tenant. Use another namespace.`,
      );
    }

    const metadata = { name: namespace, labels: { [Label.enabled]: "true" } };
    if (await kube.create(Namespaces, { metadata }).catch(ignoreStatus(409)))
      print(`Namespace "${namespace}" created`);
    else await kube.patch(Namespaces, clusterRef(namespace), { metadata });

    const placement = {
      functionNamespace: flags["function-namespace"],
      builderNamespace: flags["builder-namespace"],
    };
    const spec = assignGiven<FissionTenant["spec"]>({ namespace }, placement);
    const save = async () => {
      const existing = governing(await claimsOn(connection));
      return existing
        ? kube.patch(FissionTenants, refOf(existing), { spec })
        : kube.create(FissionTenants, { metadata: { name: namespace }, spec });
    };
    // In cluster mode the controller may get there first.
    const tenant = (await save().catch(ignoreStatus(409))) ?? (await save());
    if (flags.nowait) return print(`Tenant "${namespace}" enabled`);
    await requireReady(connection, FissionTenants, tenant);
    print(`Tenant "${namespace}" is ready`);
  },
});

const disable = action({
  names: ["disable"],
  summary: "stop serving a namespace; its objects and archives stay",
  flags: { force: toggle("even if it has functions", "f"), ...NO_WAIT },
  async run(flags, session) {
    const connection = await connectTo(session);
    const { kube, namespace } = connection;
    const claims = await claimsOn(connection);
    if (claims.length === 0) throw notATenant(namespace);
    if (claims.some((tenant) => findCondition(tenant, "Listed")?.status === "True")) {
      throw new UserError(
        `In static mode the chart decides what is served. First take ${namespace} out of its defaultNamespace or additionalFissionNamespaces.`,
      );
    }
    const functions = (await listObjects(connection, Functions)).length;
    if (functions > 0 && !flags.force) {
      throw new UserError(
        `Tenant ${namespace} has ${functions} function(s), which would stop answering. Delete them, or pass --force.`,
      );
    }

    // Not just removed: in cluster mode, a namespace without the label is enrolled again.
    const unlabel = { metadata: { labels: { [Label.enabled]: "false" } } };
    await kube.patch(Namespaces, clusterRef(namespace), unlabel).catch(ignoreStatus(404));
    await Promise.all(claims.map((tenant) => kube.delete(FissionTenants, refOf(tenant))));
    if (functions > 0 && !flags.nowait) note("Waiting for its requests to end and its pods to go.");
    if (!flags.nowait) await awaitDeparture(connection);
    print(`Tenant "${namespace}" disabled`);
  },
});

const list = action({
  names: ["list"],
  summary: "list the tenants",
  flags: OUTPUT,
  async run(flags, session) {
    const tenants = await allTenants((await session.connect()).kube);
    await printObjects(
      { kind: FissionTenants, columns: { NAMESPACE: ({ spec }) => spec.namespace } },
      tenants,
      flags,
    );
  },
});

const status = action({
  names: ["status"],
  summary: "show a tenant's conditions and what it has",
  flags: OUTPUT,
  async run(flags, session) {
    const connection = await connectTo(session);
    const tenant = governing(await claimsOn(connection));
    if (!tenant) throw notATenant(connection.namespace);
    if (await printData(asManifest(FissionTenants, tenant), flags.output)) return;

    const count = async (kind: Kind) => `${kind.plural}: ${(await listObjects(connection, kind)).length}`;
    const counts = await Promise.all([Environments, Functions, HttpTriggers].map(count));
    const conditions = (tenant.status?.conditions ?? []).map((each) => [
      each.type,
      each.status,
      each.reason,
      each.message,
    ]);
    print(`Tenant ${connection.namespace} (${counts.join(", ")})\n`);
    print(table([["CONDITION", "STATUS", "REASON", "MESSAGE"], ...conditions]));
  },
});

export const tenantCommands: Group = {
  names: ["tenant"],
  summary: "add and remove teams, with no restart",
  actions: [enable, disable, list, status],
};

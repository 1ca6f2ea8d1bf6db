/** Looks up FissionTenants. */

import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { activeTenantAmong } from "../../api/tenants.ts";
import { UserError } from "../../base/errors.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { type Stored } from "../../kube/objects.ts";
import type { Connection, Session } from "../framework/context.ts";

/**
 * Connects to the tenant in `-n`. It never uses the kubeconfig's namespace, which is too easy to change by
 * accident.
 */
export function connectToTenant(session: Session): Promise<Connection> {
  if (!session.options.namespace) throw new UserError("Name the tenant's namespace with -n.");
  return session.connect();
}

export async function allTenants(kube: KubeClient): Promise<Stored<FissionTenant>[]> {
  const found = await kube.list(FissionTenants).catch(ignoreStatus(404));
  if (!found) throw new UserError("multi-namespace tenancy not installed; upgrade the chart");
  return found.items;
}

/** Returns the FissionTenants that name the connection's namespace. At most one of them is active. */
export async function tenantsNaming({ kube, namespace }: Connection): Promise<Stored<FissionTenant>[]> {
  return (await allTenants(kube)).filter((tenant) => tenant.spec.namespace === namespace);
}

export async function mustBeTenant(connection: Connection): Promise<Stored<FissionTenant>> {
  const { namespace } = connection;
  const tenant = activeTenantAmong(await tenantsNaming(connection));
  if (tenant) return tenant;
  throw new UserError(
    `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}" to make it one.`,
  );
}

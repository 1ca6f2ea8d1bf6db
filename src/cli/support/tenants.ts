/** Finding tenants, for the `tenant` commands. */
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { governing } from "../../api/tenants.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import type { Connection, Session } from "./session.ts";

/** A tenant is never taken from the kubeconfig's default: that is too easy to hit by accident. */
export function connectToTenant(session: Session): Promise<Connection> {
  if (!session.options.namespace) throw new UserError("Name the tenant's namespace with -n.");
  return session.connect();
}

export async function allTenants(kube: KubeClient): Promise<Stored<FissionTenant>[]> {
  const found = await kube.list(FissionTenants).catch(ignoreStatus(404));
  if (!found) throw new UserError("multi-namespace tenancy not installed; upgrade the chart");
  return found.items;
}

export async function claimsOn({ kube, namespace }: Connection): Promise<Stored<FissionTenant>[]> {
  return (await allTenants(kube)).filter((tenant) => tenant.spec.namespace === namespace);
}

export async function mustBeTenant(connection: Connection): Promise<Stored<FissionTenant>> {
  const { namespace } = connection;
  const tenant = governing(await claimsOn(connection));
  if (tenant) return tenant;
  throw new UserError(
    `Namespace ${namespace} is not a tenant. Run "clad tenant enable -n ${namespace}" to make it one.`,
  );
}

export async function awaitDeparture(connection: Connection): Promise<void> {
  const { namespace } = connection;
  const hasLeft = async () => !(await claimsOn(connection)).some(isDeleting);
  if (await poll(hasLeft, { timeoutMs: 11 * MINUTE, everyMs: 200 })) return;
  throw new UserError(`Tenant ${namespace} is still leaving. See "clad tenant status -n ${namespace}".`);
}

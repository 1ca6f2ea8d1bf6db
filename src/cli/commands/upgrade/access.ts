/** Gives the steps in `takeover/` access to the install that the user's kubeconfig points at. */

import type { AdminAccess } from "../../../takeover/state.ts";
import { findControlPlane, readMasterKey } from "../../client/discovery.ts";
import type { Connection } from "../../framework/context.ts";
import { allTenants } from "../../resources/tenants.ts";

export async function adminAccess({ kube }: Pick<Connection, "kube">): Promise<AdminAccess> {
  const controlPlane = await findControlPlane(kube);
  return {
    kube,
    controlPlane,
    readMasterKey: () => readMasterKey(kube, controlPlane),
    listTenants: () => allTenants(kube),
  };
}

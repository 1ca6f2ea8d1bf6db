/**
 * Checks what all of a tenant's functions depend on. Permissions and keys are tested directly, because their
 * conditions can be ten minutes old.
 */

import type { PolicyRule } from "kubernetes-types/rbac/v1.js";
import { TENANT_RULES } from "../../../api/rbac-rules.ts";
import { isReady } from "../../../api/function-pods.ts";
import { FissionTenants } from "../../../api/kinds.ts";
import { accountName, AUTH_SECRET, COMPONENTS, Label, WORKLOADS } from "../../../api/names.ts";
import { archiveTarget } from "../../../api/protocol.ts";
import { activeTenantAmong } from "../../../api/tenants.ts";
import { notServed } from "../../../api/conditions.ts";
import { TENANT_KEY_ENTRIES } from "../../../auth/derive.ts";
import { signed } from "../../../auth/sign.ts";
import { messageOf } from "../../../base/errors.ts";
import { textOf } from "../../../base/http-client.ts";
import { SECOND, withDeadline } from "../../../base/time.ts";
import { hasStatus } from "../../../kube/client.ts";
import { Pods, Secrets, ServiceAccounts } from "../../../kube/kinds.ts";
import { isDeleting } from "../../../kube/objects.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { isTenant } from "../../resources/crud.ts";
import type { Connection } from "../../framework/context.ts";
import { tenantsNaming } from "../../resources/tenants.ts";
import { broken, ok, readinessOf, unchecked, type CheckList, type CheckResult } from "./checks.ts";
import { proxyForbiddenError, storageOf } from "../../client/signed-clients.ts";

/** The propagator is optional. If it is missing, the check of a function's Secrets reports that. */
const REQUIRED_COMPONENTS = COMPONENTS.filter(
  (component) => component !== "propagator" && component !== "statestore",
);

export function tenantChecks(connection: Connection): CheckList {
  return {
    install: () => checkInstall(connection),
    tenant: () => checkTenant(connection),
    rights: () => checkRights(connection),
    keys: () => checkKeys(connection),
  };
}

const repairHint = (namespace: string) => `Run "clad tenant enable -n ${namespace}" to repair it now.`;

async function checkInstall({ kube, namespace: tenant }: Connection): Promise<CheckResult> {
  const namespace = await findControlPlane(kube, tenant);
  const pods = (await kube.list(Pods, { namespace })).items.filter((pod) => !isDeleting(pod));
  for (const component of REQUIRED_COMPONENTS) {
    const own = pods.filter(({ metadata }) => metadata.labels?.[Label.component] === component);
    if (own.some(isReady)) continue;
    const where = `-n ${namespace} -l ${Label.component}=${component}`;
    return broken(
      own.length > 0
        ? `No pod of the ${component} is ready. See "kubectl describe pods ${where}" and "kubectl logs ${where}".`
        : `The ${component} has no pod. See "kubectl describe deployment -n ${namespace} ${component}", and scale it up if it is at 0.`,
    );
  }
  return ok(`Each component in ${namespace} has a ready pod.`);
}

async function checkTenant(connection: Connection): Promise<CheckResult> {
  const missing = broken(notServed(connection.namespace).message);
  try {
    const tenant = activeTenantAmong(await tenantsNaming(connection));
    return tenant ? readinessOf(FissionTenants, tenant) : missing;
  } catch (error) {
    if (hasStatus(error, 403) && !(await isTenant(connection))) return missing;
    throw error;
  }
}

async function checkRights(connection: Connection): Promise<CheckResult> {
  const { kube, namespace } = connection;
  for (const name of WORKLOADS.map(accountName)) {
    if (!(await kube.get(ServiceAccounts, { namespace, name })))
      return broken(`ServiceAccount ${name} is missing. ${repairHint(namespace)}`);
  }
  const controlPlane = await findControlPlane(kube, namespace);
  const accounts = [
    ...REQUIRED_COMPONENTS.map((account) => ({ account, accountNamespace: controlPlane })),
    ...WORKLOADS.map((account) => ({ account, accountNamespace: namespace })),
  ];
  for (const { account, accountNamespace } of accounts) {
    const rules = TENANT_RULES[account];
    const granted = await Promise.all(
      rules.map((rule) => isAllowed(connection, accountNamespace, accountName(account), rule)),
    );
    const missing = rules[granted.indexOf(false)];
    if (missing) {
      const right = `${missing.verbs[0] ?? ""} ${missing.resources?.[0] ?? ""}`;
      return broken(`The ${account} may not ${right} in ${namespace}. ${repairHint(namespace)}`);
    }
  }
  return ok("Cladding's service accounts have their permissions in this namespace.");
}

/** Asks the API server whether a service account has the first permission that a rule grants. */
async function isAllowed(
  { kube, namespace }: Connection,
  accountNamespace: string,
  account: string,
  rule: PolicyRule,
) {
  const [resource, subresource] = rule.resources?.[0]?.split("/") ?? [];
  const [group, verb, name] = [rule.apiGroups?.[0], rule.verbs[0], rule.resourceNames?.[0]];
  const spec = {
    user: `system:serviceaccount:${accountNamespace}:${account}`,
    resourceAttributes: { namespace, group, resource, subresource, verb, name },
  };
  const review = await kube.json<{ status: { allowed: boolean } }>({
    method: "POST",
    target: `/apis/authorization.k8s.io/v1/namespaces/${namespace}/localsubjectaccessreviews`,
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ metadata: { namespace }, spec }),
  });
  return review.status.allowed;
}

async function checkKeys(connection: Connection): Promise<CheckResult> {
  const { kube, namespace } = connection;
  const secret = await kube.get(Secrets, { namespace, name: AUTH_SECRET });
  const missing = secret && Object.values(TENANT_KEY_ENTRIES).find((entry) => !secret.data?.[entry]);
  if (missing) return broken(`Secret ${AUTH_SECRET} has no ${missing}. ${repairHint(namespace)}`);

  const { storage, signer, controlPlane } = await storageOf(connection);
  // No archive has this ID, so an authenticated request gets a 404.
  const { status, text } = await withDeadline(10 * SECOND, undefined, async (signal) => {
    const response = await storage(signed(signer, { target: archiveTarget("doctor"), signal }));
    return { status: response.status, text: await textOf(response) };
  }).catch((error: unknown) => ({ status: undefined, text: messageOf(error) }));

  if (status === 404)
    return ok(secret ? "Storage accepts the tenant's key." : "Internal authentication is off.");
  const proxyError = proxyForbiddenError("storage", status ?? 0, text, controlPlane);
  if (proxyError) return unchecked(proxyError.message);
  if (status === 401) {
    const cause = secret
      ? `Storage refuses the key in Secret ${AUTH_SECRET}`
      : `Secret ${AUTH_SECRET} is missing`;
    return broken(`${cause}. ${repairHint(namespace)}`);
  }
  const cause =
    status === undefined || status >= 502 ? "Storage cannot be reached" : "Storage does not accept the key";
  return broken(`${cause}: ${text} See "kubectl logs -n ${controlPlane} -l ${Label.component}=storagesvc".`);
}

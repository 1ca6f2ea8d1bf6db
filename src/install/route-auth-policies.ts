/**
 * Builds the admission policies that keep protected routes apart from routers that ignore `auth`: Fission's, and that
 * of Cladding 0.1.0. They must exist before the CRD has `auth`, and must stay during a `helm rollback`, so the chart
 * installs them as hooks, which Helm does not remove with the release.
 */

import { HttpTriggerKeys, HttpTriggers } from "../api/kinds.ts";
import { GROUP, Label, STANDBY_FLAG } from "../api/names.ts";
import { tenantRoleName } from "../api/rbac-rules.ts";
import { CHECK_AUTH_FLAG, PROTECTED_ROUTES_SERVICE } from "../api/route-auth.ts";
import type { Manifest } from "../kube/kinds.ts";
import { cel, policyWithBinding, writesTo } from "./cel.ts";

const hasFlag = (podSpec: string, flag: string) =>
  `${podSpec}.containers.exists(c, ${cel(flag)} in c.?command.orValue([]))`;

export function routeAuthPolicies(controlPlane: string): Manifest[] {
  return [...oldRouterPolicy(controlPlane), ...downgradePolicy(controlPlane)];
}

/** Returns the policy that refuses to protect a route while an old router runs, or is about to replace this one. */
function oldRouterPolicy(controlPlane: string): Manifest[] {
  const isProtected = (object: string) => `${object}.spec.?auth.?type.orValue('none') != 'none'`;
  const isRouter = `params.metadata.labels[${cel(Label.component)}] == 'router'`;
  return policyWithBinding(
    "cladding-route-auth",
    {
      paramKind: { apiVersion: "v1", kind: "Pod" },
      matchConstraints: writesTo(GROUP, [HttpTriggers.plural]),
      matchConditions: [
        {
          name: "becomes-protected",
          expression: `${isProtected("object")} && (oldObject == null || !(${isProtected("oldObject")}))`,
        },
        {
          name: "may-be-running",
          expression: "!(params.?status.?phase.orValue('') in ['Succeeded', 'Failed'])",
        },
      ],
      validations: [
        {
          expression: `!(${isRouter}) || ${hasFlag("params.spec", CHECK_AUTH_FLAG)}`,
          messageExpression:
            "'the route cannot be protected yet, because the router pod ' + params.metadata.name + ' belongs to Fission " +
            "or to an older Cladding, and would serve it to every caller. Try again when the upgrade has replaced that pod'",
          reason: "Forbidden",
        },
        {
          expression: `!${hasFlag("params.spec", STANDBY_FLAG)}`,
          message:
            "the route cannot be protected, because a rollback to Fission has begun, and Fission would serve it to every caller",
          reason: "Forbidden",
        },
      ],
    },
    {
      namespace: controlPlane,
      selector: {
        matchExpressions: [{ key: Label.component, operator: "In", values: ["router", "executor"] }],
      },
      parameterNotFoundAction: "Allow",
    },
  );
}

/**
 * Returns the policy that refuses, while any route is protected, an old router, a CRD that would drop `auth`, and roles
 * with which the router would not see that a key is revoked.
 */
function downgradePolicy(controlPlane: string): Manifest[] {
  const named = (group: string, resources: string[], resourceNames?: string[]) =>
    (writesTo(group, resources).resourceRules ?? []).map((rule) => ({ ...rule, resourceNames }));
  const refuse = (resources: string[], requirement: string) => ({
    expression: `!(request.resource.resource in ${cel(resources)}) || ${requirement}`,
    message:
      "this version does not check the credentials of protected routes, and would open them to every caller. " +
      'Find them with "clad route list -A", and first delete them or update them with --auth none',
    reason: "Forbidden",
  });
  const isRouterPod = `object.metadata.?labels[?${cel(Label.component)}].orValue('') == 'router'`;
  return policyWithBinding(
    "cladding-route-auth-downgrade",
    {
      paramKind: { apiVersion: "v1", kind: "Service" },
      matchConstraints: {
        // This selector does not apply to the kinds that have no namespace.
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": controlPlane } },
        resourceRules: [
          ...named("", ["pods"]).map((rule) => ({ ...rule, operations: ["CREATE"] })),
          ...named("apps", ["deployments", "daemonsets"], ["router"]),
          ...named(
            "apiextensions.k8s.io",
            ["customresourcedefinitions"],
            [`${HttpTriggers.plural}.${GROUP}`],
          ),
          ...named(
            "rbac.authorization.k8s.io",
            ["clusterroles"],
            [tenantRoleName("router"), "cladding-reader"],
          ),
        ],
      },
      validations: [
        refuse(["pods"], `!(${isRouterPod}) || ${hasFlag("dyn(object).spec", CHECK_AUTH_FLAG)}`),
        refuse(["deployments", "daemonsets"], hasFlag("dyn(object).spec.template.spec", CHECK_AUTH_FLAG)),
        refuse(
          ["customresourcedefinitions"],
          "dyn(object).spec.versions.all(v, v.?schema.?openAPIV3Schema.?properties.?spec.?properties.?auth.hasValue())",
        ),
        refuse(
          ["clusterroles"],
          `dyn(object).rules.exists(r, ${cel(HttpTriggerKeys.plural)} in r.?resources.orValue([]))`,
        ),
      ],
    },
    { namespace: controlPlane, name: PROTECTED_ROUTES_SERVICE, parameterNotFoundAction: "Allow" },
  );
}

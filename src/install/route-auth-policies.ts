/**
 * Builds the admission policies that keep protected routes and pinned triggers apart from the components that ignore
 * them: Fission's, and those of Cladding 0.1.0. They must exist before the CRDs have the fields, and must stay during a
 * `helm rollback`, so the chart installs them as hooks, which Helm does not remove with the release.
 */

import {
  Functions,
  HttpTriggerKeys,
  HttpTriggers,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
} from "../api/kinds.ts";
import { GROUP, Label } from "../api/names.ts";
import { tenantRoleName } from "../api/rbac-rules.ts";
import { CAPABILITY_FLAGS, CHECK_AUTH_FLAG, PROTECTED_ROUTES_SERVICE } from "../api/route-auth.ts";
import type { Manifest } from "../kube/kinds.ts";
import { cel, policyWithBinding, writesTo } from "./cel.ts";

const hasFlag = (podSpec: string, flag: string) =>
  `${podSpec}.containers.exists(c, ${cel(flag)} in c.?command.orValue([]))`;

/** Fields that an old component would ignore. */
interface GuardedFields {
  policy: string;
  kinds: { plural: string }[];
  /** Returns a CEL expression that holds if the object sets one of the fields. */
  areSet: (object: string) => string;
  refusal: string;
  /** What an old component would do. */
  harm: string;
  /** The values of the component label of the pods that must know the fields. */
  components: string[];
}

const GUARDED: GuardedFields[] = [
  {
    policy: "cladding-route-auth",
    kinds: [HttpTriggers],
    areSet: (object) => `${object}.spec.?auth.?type.orValue('none') != 'none'`,
    refusal: "the route cannot be protected",
    harm: "serve it to every caller",
    components: ["router"],
  },
  {
    policy: "cladding-pins",
    kinds: [HttpTriggers, TimeTriggers, WatchTriggers, QueueTriggers, Functions],
    areSet: (object) =>
      ["functionref.?alias", "functionref.?version", "tool.?alias"]
        .map((field) => `${object}.?spec.?${field}.orValue('') != ''`)
        .join(" || "),
    refusal: "an alias or a version cannot be named",
    harm: "call the newest code",
    components: ["router", "triggers", "timer", "kubewatcher", "mqtrigger", "mqtrigger-keda", "mcp"],
  },
];

export function routeAuthPolicies(controlPlane: string): Manifest[] {
  return [
    ...GUARDED.flatMap((fields) => oldPodPolicy(fields, controlPlane)),
    ...downgradePolicy(controlPlane),
  ];
}

/**
 * Returns merge patches with which the policies refuse their fields whichever pods run, for a rollback to Fission. The
 * next upgrade to Cladding's chart undoes them, because it creates its hooks again.
 */
export function rollbackPatches() {
  return GUARDED.map((fields) => {
    const message = `${fields.refusal}, because a rollback to Fission has begun, and Fission would ${fields.harm}`;
    const validations = [{ expression: "false", message, reason: "Forbidden" }];
    const spec = { paramKind: null, matchConditions: [becomesSet(fields)], validations };
    return { name: fields.policy, patch: { spec } };
  });
}

function becomesSet({ areSet }: GuardedFields) {
  const expression = `(${areSet("object")}) && (oldObject == null || !(${areSet("oldObject")}))`;
  return { name: "becomes-set", expression };
}

/** Returns the policy that refuses to set the fields while a pod runs that would ignore them. */
function oldPodPolicy(fields: GuardedFields, controlPlane: string): Manifest[] {
  const { policy, kinds, refusal, harm, components } = fields;
  return policyWithBinding(
    policy,
    {
      paramKind: { apiVersion: "v1", kind: "Pod" },
      matchConstraints: writesTo(
        GROUP,
        kinds.map(({ plural }) => plural),
      ),
      matchConditions: [
        becomesSet(fields),
        {
          name: "may-be-running",
          expression: "!(params.?status.?phase.orValue('') in ['Succeeded', 'Failed'])",
        },
      ],
      validations: [
        {
          expression: Object.values(CAPABILITY_FLAGS)
            .map((flag) => hasFlag("params.spec", flag))
            .join(" || "),
          messageExpression:
            `'${refusal} yet, because the ' + params.metadata.labels[${cel(Label.component)}] + ' pod ' + params.metadata.name + ` +
            `' belongs to Fission or to an older Cladding, and would ${harm}. Try again when the upgrade has replaced that pod'`,
          reason: "Forbidden",
        },
      ],
    },
    {
      namespace: controlPlane,
      selector: { matchExpressions: [{ key: Label.component, operator: "In", values: components }] },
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

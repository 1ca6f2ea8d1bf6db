/**
 * Finds the rules of a role that give access to a tenant's Secrets, code or functions. It matches rules as
 * RBAC does, and does no I/O.
 */

import type { PolicyRule } from "kubernetes-types/rbac/v1.js";
import { AUTH_SECRET, GROUP } from "../../api/names.ts";
import { abbreviateList } from "./findings.ts";

/** What a subject can access. `calls` means invoking the tenant's functions without a route. */
export const ASSETS = ["secrets", "code", "calls"] as const;
export type Asset = (typeof ASSETS)[number];

/**
 * Where a role's rules apply. `accounts` is a namespace with a ServiceAccount that can access the tenant.
 * `cluster` stands for cluster-scoped resources.
 */
export type RuleScope = "tenant" | "controlPlane" | "accounts" | "cluster";

export interface Access {
  reaches: Asset[];
  /** The rights that give this access, such as `create pods`. */
  rights: string[];
}

interface Right {
  group: string;
  resources: string[];
  verbs: string[];
  reaches: readonly Asset[];
  /** Set if only the object with this name gives the access. */
  name?: string;
}

const RBAC = "rbac.authorization.k8s.io";

/** The verbs that reveal an object. The response to a patch contains the whole object. */
const READ = ["get", "list", "watch", "patch"];
const WRITE = ["create", "update", "patch"];

const right = (
  group: string,
  resources: string[],
  verbs: string[],
  reaches: readonly Asset[] = ASSETS,
): Right => ({ group, resources, verbs, reaches });

/**
 * Rights that give control of a namespace: mounting any Secret, acting as a ServiceAccount, or granting
 * oneself those rights.
 */
const NAMESPACE_CONTROL = [
  right("", ["pods", "replicationcontrollers"], WRITE),
  right("", ["pods/exec", "pods/attach"], ["create", "get"]),
  right("", ["pods/ephemeralcontainers"], ["update", "patch"]),
  right("apps", ["deployments", "replicasets", "statefulsets", "daemonsets"], WRITE),
  right("batch", ["jobs", "cronjobs"], WRITE),
  right("", ["serviceaccounts/token"], ["create"]),
  right("", ["serviceaccounts"], ["impersonate"]),
  right(RBAC, ["roles", "clusterroles"], ["bind", "escalate"]),
];

function rightsIn(scope: RuleScope, masterName: string): Right[] {
  switch (scope) {
    case "tenant":
      return [
        // This Secret holds the tenant's keys, which can download its archives and invoke its functions.
        { ...right("", ["secrets"], READ), name: AUTH_SECRET },
        right("", ["secrets"], READ, ["secrets"]),
        right(GROUP, ["packages"], READ, ["code"]),
        ...NAMESPACE_CONTROL,
        right(GROUP, ["functions", "environments", "packages"], WRITE),
        right(GROUP, ["messagequeuetriggers"], WRITE, ["secrets", "calls"]),
        right(GROUP, ["httptriggers", "timetriggers", "kuberneteswatchtriggers"], WRITE, ["calls"]),
        right("", ["pods/portforward", "pods/proxy", "services/proxy"], ["create", "get"], ["calls"]),
      ];
    case "controlPlane":
      return [{ ...right("", ["secrets"], READ), name: masterName }, ...NAMESPACE_CONTROL];
    case "accounts":
      return NAMESPACE_CONTROL;
    case "cluster":
      return [
        right("", ["users", "groups"], ["impersonate"]),
        right("", ["nodes/proxy"], ["create", "get"]),
        right("admissionregistration.k8s.io", ["mutatingwebhookconfigurations"], WRITE),
        // A FissionTenant's `spec.archivesOf` grants access to other tenants' archives.
        right(GROUP, ["fissiontenants"], WRITE, ["code"]),
      ];
  }
}

/** Returns the access that the rules give in these scopes, or `undefined` if they give none. */
export function accessOf(rules: PolicyRule[], scopes: RuleScope[], masterName: string): Access | undefined {
  if (rules.some(allowsEverything)) return { reaches: [...ASSETS], rights: ["everything"] };
  const matches = scopes
    .flatMap((scope) => rightsIn(scope, masterName))
    .flatMap((each) => each.resources.flatMap((resource) => matchRight(rules, each, resource) ?? []));
  if (matches.length === 0) return undefined;
  return {
    reaches: ASSETS.filter((asset) => matches.some(({ reaches }) => reaches.includes(asset))),
    rights: [...new Set(matches.map(({ text }) => text))],
  };
}

export function allowsEverything({ apiGroups, resources, verbs, resourceNames }: PolicyRule): boolean {
  return [apiGroups, resources, verbs].every((list) => list?.includes("*")) && !resourceNames?.length;
}

function matchRight(rules: PolicyRule[], { group, verbs, reaches, name }: Right, resource: string) {
  const subresource = resource.split("/")[1];
  const matching = rules.filter(
    ({ apiGroups, resources }) =>
      has(apiGroups, group) &&
      (has(resources, resource) || (subresource && resources?.includes(`*/${subresource}`))),
  );
  const granting = (verb: string) => matching.filter((rule) => has(rule.verbs, verb));
  const unrestrictedVerb = verbs.find((verb) =>
    granting(verb).some(({ resourceNames }) => !resourceNames?.length),
  );
  if (unrestrictedVerb) return { reaches, text: `${unrestrictedVerb} ${resource}` };

  // A create request has no name when it is authorized, so a rule with `resourceNames` allows it only on a
  // subresource.
  const named = verbs.filter((verb) => verb !== "create" || subresource);
  const namesFor = (verb: string) => granting(verb).flatMap(({ resourceNames = [] }) => resourceNames);
  const verb = named.find((each) => namesFor(each).some((found) => found === (name ?? found)));
  if (!verb) return undefined;
  return {
    reaches,
    text: `${verb} ${resource} named ${name ?? abbreviateList([...new Set(named.flatMap(namesFor))])}`,
  };
}

function has(list: string[] | undefined, item: string): boolean {
  return list?.some((each) => each === item || each === "*") ?? false;
}

/**
 * Reads the installation's settings from its components, and reports the protections that they turn off. It
 * does no I/O.
 */

import { AUTH_VARIABLE, Label, type Component } from "../../api/names.ts";
import { mayBeRunning } from "../../api/fission-compat.ts";
import { budgetOf, type BudgetName, type TenantDefaults } from "../../api/tenants.ts";
import { objectBudgetPolicy } from "../../install/budget-policy.ts";
import { namespaceLabelPolicy, propagationPolicies, provisionerPolicy } from "../../install/policies.ts";
import { routeAuthPolicies } from "../../install/route-auth-policies.ts";
import { specPolicies } from "../../install/spec-policies.ts";
import { refOf } from "../../kube/objects.ts";
import type { EgressSettings } from "../../tenancy/controller/network-policy.ts";
import {
  egressSettings,
  listSetting,
  tenantDefaults,
  isStaticMode,
  variablesIn,
} from "../../component/env.ts";
import { breach, chartFix, notice, abbreviateList, unchecked, type Finding } from "./findings.ts";
import { ENABLE_POLICIES } from "./network.ts";
import type { ClusterSnapshot } from "./snapshot.ts";

export interface AuditedSettings {
  mode: string;
  /** Whether callers of a route need the router's token. */
  requiresToken: boolean;
  egress: EgressSettings;
  defaults: TenantDefaults;
}

/** The budgets that must have a limit, or one tenant can exhaust what all tenants share. */
const REQUIRED_BUDGETS: BudgetName[] = [
  "functionPods",
  "concurrentRequests",
  "archiveBytes",
  "objects",
  "objectBytes",
];

const isOn = (value: string | undefined) => value?.trim().toLowerCase() === "true";

export function settingsOf({ components }: ClusterSnapshot): AuditedSettings | undefined {
  if (!components) return undefined;
  const [router, controller] = [variablesIn(components.router), variablesIn(components.tenantcontroller)];
  return {
    mode: isStaticMode(router) ? "static" : (router.FISSION_TENANCY_MODE ?? "").trim().toLowerCase(),
    requiresToken: isOn(router.CLADDING_JWT),
    egress: egressSettings(controller),
    defaults: tenantDefaults(router),
  };
}

interface Protection {
  check: string;
  /** The components that have the setting. The default is all of them. */
  in?: Component[];
  /** Returns a message if a component's environment turns the protection off. */
  violation(env: NodeJS.ProcessEnv): string | false;
  fix: string;
}

const PROTECTIONS: Protection[] = [
  {
    check: "authentication",
    violation: (env) =>
      env[AUTH_VARIABLE] === "false" &&
      "Internal authentication is off, so any pod can call any function and read any archive.",
    fix: chartFix("internalAuth.enabled=true"),
  },
  {
    check: "authentication",
    violation: (env) =>
      (isOn(env.CLADDING_ACCEPT_UNSIGNED) ||
        Date.parse(env.CLADDING_ACCEPT_UNSIGNED_UNTIL ?? "") > Date.now()) &&
      "Unsigned requests are still accepted, so any pod can call any function and read any archive.",
    fix: `See "clad keys status". Then upgrade the chart with internalAuth.acceptUnsigned=false.`,
  },
  {
    check: "authentication",
    in: ["triggers"],
    violation: (env) =>
      isOn(env.CLADDING_MCP) &&
      isOn(env.MCP_ALLOW_INSECURE) &&
      !isOn(env.CLADDING_JWT) &&
      "The MCP server requires no token, so any pod can call every tenant's tools.",
    fix: chartFix("mcp.allowInsecure=false"),
  },
  {
    check: "tenancy-mode",
    in: ["router"],
    violation: (env) =>
      isStaticMode(env) &&
      "In static mode, reserved routes, suspension and a tenant's own budget do not apply.",
    fix: chartFix("tenancy.mode=dynamic"),
  },
  {
    check: "namespace-label",
    in: ["tenantcontroller"],
    violation: (env) =>
      !needsLabel(env) &&
      env.FISSION_TENANCY_MODE !== "cluster" &&
      "The tenant controller can give Cladding's components access to the Secrets of namespaces that no administrator has labelled.",
    fix: chartFix("tenancy.requireNamespaceLabel=true"),
  },
  {
    check: "function-network",
    in: ["tenantcontroller"],
    violation: (env) =>
      !isOn(env.CLADDING_NETWORK_POLICY) && "Cladding creates no NetworkPolicy for tenants.",
    fix: ENABLE_POLICIES,
  },
  {
    check: "metadata-service",
    in: ["tenantcontroller", "triggers"],
    violation: (env) =>
      egressSettings(env).blockedRanges.length === 0 &&
      "No address range is blocked, so tenants can reach a cloud's metadata service.",
    fix: chartFix("its default networkPolicy.blockedRanges"),
  },
  {
    check: "metadata-service",
    in: ["tenantcontroller"],
    violation: (env) =>
      tenantDefaults(env).allow?.metadataService === true &&
      "Every tenant may reach a cloud's metadata service.",
    fix: `${chartFix("tenancy.defaults.allow.metadataService=false")} Allow it for individual tenants with "clad tenant enable --allow-metadata-service".`,
  },
  {
    check: "catch-all-route",
    in: ["router"],
    violation: (env) =>
      tenantDefaults(env).allow?.catchAllRoutes === true &&
      "Every tenant may add a route that receives requests for any host and path.",
    fix: `${chartFix("tenancy.defaults.allow.catchAllRoutes=false")} Allow it for individual tenants with "clad tenant enable --allow-catch-all-routes".`,
  },
  {
    check: "exposure",
    in: ["router"],
    violation: (env) =>
      env.CLADDING_EXPOSE_REQUIRE_OWNERSHIP?.trim().toLowerCase() === "false" &&
      "A tenant can use an Ingress or a Gateway to expose hosts that are not reserved for it.",
    fix: chartFix("router.expose.requireOwnership=true"),
  },
  {
    check: "kafka-topics",
    in: ["triggers"],
    violation: (env) =>
      listSetting("MESSAGE_QUEUE_URL", env).length > 0 &&
      !isOn(env.CLADDING_KAFKA_TENANT_TOPICS_ONLY) &&
      "A tenant can read and write other tenants' topics with the platform's Kafka credentials.",
    fix: chartFix("kafka.tenantTopicsOnly=true"),
  },
  {
    check: "budget",
    in: ["router", "executor", "storagesvc", "tenantcontroller"],
    violation(env) {
      const limits = budgetOf({}, tenantDefaults(env));
      const off = REQUIRED_BUDGETS.filter((name) => limits[name] === undefined);
      return (
        off.length > 0 &&
        `By default a tenant has no limit on ${off.join(", ")}, so it can slow down other tenants.`
      );
    },
    fix: chartFix("a limit for each in tenancy.defaults.budget"),
  },
];

function needsLabel(env: NodeJS.ProcessEnv): boolean {
  return isOn(env.CLADDING_REQUIRE_NAMESPACE_LABEL);
}

export function settingFindings(snapshot: ClusterSnapshot): Finding[] {
  const { controlPlane, components, componentPods } = snapshot;
  if (!components) {
    const message = `You may not list Deployments and DaemonSets in ${controlPlane}, so the installation's settings were not checked.`;
    return [unchecked("settings", message)];
  }
  // Running pods are checked too, because a pod with old settings keeps serving while a rollout is stuck.
  const running = (componentPods ?? []).filter(
    (pod) => mayBeRunning(pod) && pod.metadata.labels?.[Label.name] === "cladding",
  );
  const environments = [
    ...Object.entries(components).map(([name, template]) => ({ name, env: variablesIn(template) })),
    ...running.map((pod) => ({ name: pod.metadata.labels?.[Label.component], env: variablesIn(pod) })),
  ];
  const findings = PROTECTIONS.flatMap((protection) => {
    const message = environments
      .filter(({ name }) => protection.in?.some((each) => each === name) ?? true)
      .map(({ env }) => protection.violation(env))
      .find(Boolean);
    return message ? breach(protection.check, message, protection.fix) : [];
  });
  if (!componentPods)
    findings.push(
      unchecked(
        "settings",
        `You may not list pods in ${controlPlane}, so pods with older settings were not checked.`,
      ),
    );
  const settings = settingsOf(snapshot);
  const { blockedRanges = [], openPorts = [] } = settings?.egress ?? {};
  if (blockedRanges.length > 0 && openPorts.length > 0)
    findings.push(
      notice(
        "metadata-service",
        `Function pods may connect to the blocked ranges on port ${openPorts.join(", ")}.`,
      ),
    );
  if (settings?.mode === "cluster")
    findings.push(notice("tenancy-mode", "In cluster mode every namespace is a tenant until it opts out."));
  return findings;
}

export function admissionFindings({
  controlPlane,
  components,
  admissionBindings,
}: ClusterSnapshot): Finding[] {
  if (!admissionBindings)
    return [unchecked("admission", "You may not list ValidatingAdmissionPolicies and their bindings.")];
  const wanted = [
    ...specPolicies(),
    ...routeAuthPolicies(controlPlane),
    ...propagationPolicies(),
    ...provisionerPolicy(controlPlane),
    ...objectBudgetPolicy(controlPlane),
    ...(needsLabel(variablesIn(components?.tenantcontroller)) ? namespaceLabelPolicy(controlPlane) : []),
  ];
  const enforced = admissionBindings
    .filter(({ spec }) => spec?.validationActions?.includes("Deny") && !spec.matchResources)
    .map(({ spec }) => spec?.policyName);
  const missing = [...new Set(wanted.map((each) => refOf(each).name))].filter(
    (name) => !enforced.includes(name),
  );
  if (missing.length === 0) return [];
  const message = `These ValidatingAdmissionPolicies are missing, or their bindings do not deny all violations: ${abbreviateList(missing, 10)}.`;
  return [breach("admission", message, "Upgrade the chart to restore the policies and their bindings.")];
}

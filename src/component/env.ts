/**
 * Reads the settings of `clad serve` from environment variables. A setting that Fission also has keeps
 * Fission's name.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { isDnsLabel } from "../api/names.ts";
import type { Placement, TenantDefaults } from "../api/tenants.ts";
import { isRecord, parseJson } from "../base/data.ts";
import { UserError } from "../base/errors.ts";
import type { TenancySource } from "../tenancy/tenant-set.ts";

/** Returns the environment variables of the first container of a pod or pod template. */
export function variablesIn({ spec }: Pick<Pod, "spec"> = {}): NodeJS.ProcessEnv {
  return Object.fromEntries((spec?.containers[0]?.env ?? []).map(({ name, value = "" }) => [name, value]));
}

/**
 * Returns a variable's value, or `fallback` if it is unset or blank. Without a fallback, the variable is
 * required.
 */
export function textSetting(name: string, fallback?: string): string {
  const value = process.env[name]?.trim() || fallback;
  if (value === undefined) throw new UserError(`Set the environment variable ${name}.`);
  return value;
}

/**
 * Returns a variable's value, which must be one of `choices` in any letter case. The first choice is the
 * default.
 */
export function choiceSetting<const T extends string>(name: string, choices: [T, ...T[]]): T {
  const value = textSetting(name, choices[0]).toLowerCase();
  const choice = choices.find((each) => each === value);
  if (!choice) throw new UserError(`${name} is "${value}". Choose from ${choices.join(", ")}.`);
  return choice;
}

export function flagSetting(name: string, fallback: boolean): boolean {
  return choiceSetting(name, fallback ? ["true", "false"] : ["false", "true"]) === "true";
}

export function secondsSetting(name: string, fallback: number): number {
  const seconds = /^(\d+)s?$/.exec(textSetting(name, String(fallback)))?.[1];
  if (!seconds) throw new UserError(`${name} must be a number of seconds, such as ${fallback}s.`);
  return Number(seconds);
}

export function countSetting(name: string, fallback: number): number {
  const count = textSetting(name, String(fallback));
  if (!/^[1-9]\d*$/.test(count)) throw new UserError(`${name} must be a whole number, such as ${fallback}.`);
  return Number(count);
}

export function objectSetting(name: string, env = process.env): Record<string, unknown> {
  const value = parseJson(env[name]?.trim() || "{}");
  if (!isRecord(value)) throw new UserError(`${name} must be a JSON object.`);
  return value;
}

export function listSetting(name: string, env = process.env): string[] {
  return (env[name] ?? "").split(",").flatMap((each) => each.trim() || []);
}

export function namespacesSetting(name: string, env = process.env): string[] {
  const namespaces = listSetting(name, env);
  const invalid = namespaces.find((namespace) => !isDnsLabel(namespace));
  if (invalid) throw new UserError(`"${invalid}" in ${name} is not a valid namespace name.`);
  return namespaces;
}

/**
 * Returns the time, in milliseconds since 1970, until which unsigned requests are accepted. `Infinity` means
 * no limit.
 */
export function unsignedUntil(): number {
  if (flagSetting("CLADDING_ACCEPT_UNSIGNED", false)) return Infinity;
  const name = "CLADDING_ACCEPT_UNSIGNED_UNTIL";
  const time = Date.parse(textSetting(name, new Date(0).toISOString()));
  if (Number.isNaN(time)) throw new UserError(`${name} must be a time, such as 2030-01-31T12:00:00Z.`);
  return time;
}

export function tenancyMode() {
  return choiceSetting("FISSION_TENANCY_MODE", ["static", "dynamic", "cluster"]);
}

/**
 * Returns whether another process's variables select static tenancy. Like Fission, it treats an unknown mode
 * as static.
 */
export function isStaticMode(env: NodeJS.ProcessEnv): boolean {
  return !/^(dynamic|cluster)$/i.test(env.FISSION_TENANCY_MODE?.trim() ?? "");
}

/** Returns the tenant namespaces that the variables list, and the namespaces in which their pods run. */
export function configuredNamespaces(env = process.env): { namespaces: string[]; placement: Placement } {
  const named = ["FISSION_DEFAULT_NAMESPACE", "FISSION_RESOURCE_NAMESPACES"].flatMap((name) =>
    namespacesSetting(name, env),
  );
  return {
    namespaces: named.length > 0 ? [...new Set(named)] : ["default"],
    placement: {
      functionNamespace: namespacesSetting("FISSION_FUNCTION_NAMESPACE", env)[0],
      builderNamespace: namespacesSetting("FISSION_BUILDER_NAMESPACE", env)[0],
    },
  };
}

/**
 * Returns where the tenant set comes from. `cluster` mode counts as `dynamic`, because the tenant controller
 * creates a FissionTenant for every namespace.
 */
export function tenancySource(): TenancySource {
  if (flagSetting("CLADDING_NO_TENANTS", false)) return { mode: "static", namespaces: [], placement: {} };
  const granted = objectSetting("CLADDING_UPGRADE_GRANTS") as Record<string, TenantDefaults>;
  if (tenancyMode() === "static") return { mode: "static", ...configuredNamespaces(), granted };
  return { mode: "dynamic", readAs: textSetting("CLADDING_READ_AS", "") || undefined };
}

export function tenantDefaults(env = process.env): TenantDefaults {
  return {
    budget: objectSetting("CLADDING_DEFAULT_BUDGET", env),
    retention: objectSetting("CLADDING_DEFAULT_RETENTION", env),
    allow: objectSetting("CLADDING_DEFAULT_ALLOW", env),
    resourceQuota: objectSetting("CLADDING_DEFAULT_RESOURCE_QUOTA", env),
    limitRange: objectSetting("CLADDING_DEFAULT_LIMIT_RANGE", env),
  };
}

export function egressSettings(env = process.env): { blockedRanges: string[]; openPorts: number[] } {
  return {
    blockedRanges: listSetting("CLADDING_BLOCKED_RANGES", env),
    openPorts: listSetting("CLADDING_OPEN_PORTS", env).map(Number),
  };
}

/** The settings of `clad serve`, which are environment variables. Where Fission has one, ours has its name. */
import { isDnsLabel } from "../api/names.ts";
import { UserError } from "../base/errors.ts";
import type { TenancySource } from "../tenancy/tenant-set.ts";

export function textSetting(name: string, fallback?: string): string {
  const value = process.env[name]?.trim() || fallback;
  if (value === undefined) throw new UserError(`Set the environment variable ${name}.`);
  return value;
}

/** The first choice is the default. */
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

export function namespacesSetting(...names: string[]): string[] {
  const namespaces = names
    .flatMap((name) => textSetting(name, "").split(","))
    .flatMap((each) => each.trim() || []);
  const invalid = namespaces.find((namespace) => !isDnsLabel(namespace));
  if (invalid) throw new UserError(`"${invalid}" in ${names.join(" or ")} is not a namespace's name.`);
  return [...new Set(namespaces)];
}

export function tenancyMode() {
  return choiceSetting("FISSION_TENANCY_MODE", ["static", "dynamic", "cluster"]);
}

/** The namespaces that the install's own settings name. */
export function configuredNamespaces(): string[] {
  const namespaces = namespacesSetting("FISSION_DEFAULT_NAMESPACE", "FISSION_RESOURCE_NAMESPACES");
  return namespaces.length > 0 ? namespaces : ["default"];
}

/** In `cluster` mode every namespace is given a FissionTenant, so the components follow those as in `dynamic`. */
export function tenancySource(): TenancySource {
  return tenancyMode() === "static"
    ? { mode: "static", namespaces: configuredNamespaces() }
    : { mode: "dynamic" };
}

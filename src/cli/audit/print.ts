/** Formats an audit report as text. */

import { table } from "../output/printers.ts";
import { abbreviateList } from "./findings.ts";
import type { Reader } from "./access-index.ts";
import type { AuditReport, RouteReport, TenantReport } from "./report.ts";
import type { Flow } from "./flows.ts";

const NOT_CHECKED = "not checked";

/** How many of a tenant's routes and Secret links are listed without `-o wide`. */
const MAX_LISTED = 10;

/** Returns the report as text. The findings come last, so that they stay on the screen. */
export function formatReport(report: AuditReport, wide: boolean): string {
  const { controlPlane, mode, readersOfEveryTenant, tenants, probe, findings } = report;
  const isPartial = (tenant?: string) =>
    findings.some((each) => each.level === "unchecked" && each.check === "access" && each.tenant === tenant);
  const sections = [
    section(`All tenants of the installation in ${controlPlane}`, {
      Mode: [mode ?? NOT_CHECKED],
      Readers: readerLines(readersOfEveryTenant, isPartial(), wide),
    }),
    ...tenants.map((tenant) => tenantSection(tenant, isPartial(tenant.name), wide)),
    ...(probe?.connections.length ? [probeSection(probe, wide)] : []),
    ...findings.toReversed().map(({ level, check, tenant, message, fix }) => {
      const heading = { breach: "BREACH", notice: "Notice", unchecked: "Not checked" }[level];
      return `${heading} (${[check, tenant ?? []].flat().join(", ")}): ${oneLine(message)}${fix ? `\n  Fix: ${oneLine(fix)}` : ""}`;
    }),
  ];
  return sections.join("\n\n");
}

function tenantSection(tenant: TenantReport, isPartial: boolean, wide: boolean): string {
  const { name, namespaces, readers, routes, secrets, configMaps, holdsMasterKey, limitsOff, grants } =
    tenant;
  const listed = <T>(items: T[] | null | undefined, describe: (item: T) => string) => {
    if (!items) return [NOT_CHECKED];
    const shown = wide ? items : items.slice(0, MAX_LISTED);
    const more = items.length - shown.length;
    return [...shown.map(describe), ...(more > 0 ? [`and ${more} more; see -o wide`] : [])];
  };
  const flow = ({ source, target, state }: Flow) => `${source} -> ${target} (${state})`;
  const workloads = namespaces.length > 1 ? `, with pods in ${namespaces.slice(1).join(" and ")}` : "";
  return section(`Tenant ${name}${workloads}`, {
    "Further readers": readerLines(readers, isPartial, wide),
    Routes: listed(routes, routeLine),
    "Secrets in": listed(secrets?.in, flow),
    "Secrets out": listed(secrets?.out, flow),
    "ConfigMaps in": listed(configMaps?.in, flow),
    "ConfigMaps out": listed(configMaps?.out, flow),
    "Master key": [holdsMasterKey === null ? NOT_CHECKED : holdsMasterKey ? "HELD" : "not held"],
    "Limits off": [limitsOff?.join(", ") ?? NOT_CHECKED].filter(Boolean),
    Grants: listed(grants && Object.entries(grants), ([grant, value]) =>
      Array.isArray(value) ? `${grant}: ${value.join(", ")}` : grant,
    ),
  });
}

/** Returns the credential that a route asks for, or `undefined` if it is open. */
function credentialOf({ type, audience, issuers, tenants = [] }: RouteReport["auth"]): string | undefined {
  const from = issuers?.length ? issuers.join(" or ") : "any listed issuer";
  return {
    none: undefined,
    key: "a key",
    oidc: `an oidc token for ${audience} from ${from}`,
    tenant: `a function of ${["this tenant", ...tenants].join(" or ")}`,
  }[type];
}

function routeLine({ name, path, methods, auth, needsRouterToken, exposedOn }: RouteReport): string {
  const needs = [credentialOf(auth), needsRouterToken && "the router's token"].filter(Boolean);
  const open = needsRouterToken === null ? `tokens ${NOT_CHECKED}` : "public";
  const who = needs.length > 0 ? `needs ${needs.join(" and ")}` : open;
  const exposed = exposedOn.length > 0 ? `, exposed on ${exposedOn.join(", ")}` : "";
  return `${methods.join(",")} ${path} (${name}): ${who}${exposed}`;
}

function readerLines(readers: Reader[], isPartial: boolean, wide: boolean): string[] {
  const counted = wide
    ? {}
    : { component: "Cladding's components", kubernetes: "Kubernetes' system accounts" };
  const lines = readers
    .filter(({ type }) => !(type in counted))
    .map(({ subject, type, reaches, binding, rights, through }) => {
      const how = abbreviateList(rights, wide ? Infinity : 3) + (through ? ` in ${through}` : "");
      return `${subject} (${type}) reaches ${reaches.join(", ")} by ${binding}: ${how}`;
    });
  const counts = Object.entries(counted).flatMap(([type, text]) => {
    const { size } = new Set(readers.filter((each) => each.type === type).map(({ subject }) => subject));
    return size > 0 ? `${size} of ${String(text)}; see -o wide` : [];
  });
  return [...lines, ...counts, ...(isPartial ? [`others ${NOT_CHECKED}`] : [])];
}

function probeSection({ from, connections }: NonNullable<AuditReport["probe"]>, wide: boolean): string {
  // Unexpected outcomes come first, so that they are not cut off.
  const isUnexpected = ({ expected, outcome }: (typeof connections)[number]) => Number(expected !== outcome);
  const shown = connections
    .toSorted((a, b) => isUnexpected(b) - isUnexpected(a))
    .slice(0, wide ? Infinity : 3 * MAX_LISTED);
  const rows = shown.map(({ pod, port, expected, outcome }) => [pod, String(port), expected, outcome]);
  const more =
    connections.length > shown.length ? `\nand ${connections.length - shown.length} more; see -o wide` : "";
  return `Connections from a pod in ${from}\n${table([["TO POD", "PORT", "EXPECTED", "OUTCOME"], ...rows])}${more}`;
}

function section(title: string, fields: Record<string, string[]>): string {
  const lines = Object.entries(fields).flatMap(([field, values]) =>
    (values.length > 0 ? values : ["none"]).map(
      (value, i) => `  ${(i === 0 ? `${field}:` : "").padEnd(17)}${oneLine(value)}`,
    ),
  );
  return [title, ...lines].join("\n");
}

/** Collapses whitespace. A subject's name can contain line breaks, which must not add lines to the report. */
function oneLine(text: string): string {
  return text.replace(/\s+/g, " ");
}

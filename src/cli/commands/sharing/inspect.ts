/** The commands of `clad secret` and `clad configmap` that only read. A link is a source together with one target. */

import { UserError } from "../../../base/errors.ts";
import { createLimiter } from "../../../base/limiter.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import { CLASH, isReceiving } from "../../../propagation/link-messages.ts";
import { grantErrorsOf } from "../../../propagation/link-policy.ts";
import type { SharedKind } from "../../../propagation/shared-kinds.ts";
import { action } from "../../framework/flags.ts";
import { LISTING, OUTPUT, printData, table } from "../../output/printers.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { NAME } from "../../resources/common-flags.ts";
import { LinkInspector, type LinkReport, type Pair } from "./link-inspector.ts";

/** `explain` sums up the copies for tenants that are in sync, if there are more than this. */
const MAX_EXPLAINED = 10;

/** Loads the links of a namespace, or of the whole cluster. It throws if the user cannot list those objects. */
export async function requireLinkInspector(
  kube: KubeClient,
  kind: SharedKind,
  namespace: string | undefined,
): Promise<LinkInspector> {
  const inspector = await LinkInspector.of(kube, kind, namespace);
  if (inspector) return inspector;
  throw new UserError(
    namespace
      ? `You may not list ${kind.name}s in ${namespace}. Choose another namespace with -n.`
      : `You may not list ${kind.name}s in every namespace. Use "clad ${kind.command} list -n NAMESPACE".`,
  );
}

/** Returns a report for each link whose source or target satisfies `matches`. */
export function linkReports(
  inspector: LinkInspector,
  matches: (end: Ref) => boolean = () => true,
  isWanted: (pair: Pair) => boolean = () => true,
): Promise<LinkReport[]> {
  const pairs = inspector
    .pairs()
    .filter(isWanted)
    .filter(({ source, target }) => matches(target) || (source && matches(source)));
  const limiter = createLimiter(8);
  return Promise.all(pairs.map((pair) => limiter(() => inspector.report(pair))));
}

/** Returns a report for each offer to tenants, and each acceptance for them, whose source satisfies `matches`. */
export function tenantReports(
  inspector: LinkInspector,
  matches: (end: Ref) => boolean = () => true,
): LinkReport[] {
  return inspector.tenantReports().flatMap(({ from, ...report }) => (matches(from) ? report : []));
}

function linkTable(links: LinkReport[], wide = false): string {
  const hasKeys = links.some(({ keys }) => keys?.length);
  const columns = [
    "source",
    "target",
    "consent",
    "state",
    ...(hasKeys ? (["keys"] as const) : []),
    ...(wide ? (["message"] as const) : []),
  ] as const;
  const rows = links.map((link) => columns.map((column) => String(link[column] ?? "all") || "-"));
  return table([columns.map((column) => column.toUpperCase()), ...rows]);
}

export const listLinks = (kind: SharedKind) =>
  action({
    names: ["list"],
    summary: `list the ${kind.name}s that a namespace shares and receives`,
    flags: LISTING,
    async run(flags, session) {
      const { kube, namespace: given } = await session.connect();
      const namespace = flags["all-namespaces"] ? undefined : given;
      const inspector = await requireLinkInspector(kube, kind, namespace);
      const matches = (end: Ref) => !namespace || end.namespace === namespace;
      const links = [...tenantReports(inspector, matches), ...(await linkReports(inspector, matches))];
      if (await printData(links, flags.output)) return;
      if (links.length === 0) return warnOnce("No links found.");
      print(linkTable(links, flags.output === "wide"));
    },
  });

function explanationOf({ source, target, consent, keys = [], synced, state, message }: LinkReport): string {
  const details = [
    ...(synced ? [consent, `${synced} in sync`] : []),
    ...(keys.length > 0 ? [`only ${keys.join(", ")}`] : []),
  ];
  return `${source || "?"} -> ${target}${details.length > 0 ? ` (${details.join("; ")})` : ""}: ${state}\n  ${message}`;
}

export const explain = (kind: SharedKind) =>
  action({
    names: ["explain"],
    summary: `explain why a ${kind.name} is or is not being copied, and print the fix`,
    arguments: ["name"],
    flags: { ...NAME, ...OUTPUT },
    async run({ name, output }, session) {
      const { kube, namespace } = await session.connect();
      const inspector = await requireLinkInspector(kube, kind, namespace);
      const matches = (end: Ref) => keyOf(end) === keyOf({ namespace, name });
      const links = [...tenantReports(inspector, matches), ...(await linkReports(inspector, matches))];
      const object = inspector.object({ namespace, name });
      if (!object && links.length === 0)
        throw new UserError(`${kind.name} "${name}" does not exist in ${namespace}.`);
      if (await printData(links, output)) return;

      // A member can see a clash only in its Event.
      const event = links.length === 0 ? await inspector.stateFromEvent(object) : undefined;
      const problems = [
        ...(object ? grantErrorsOf(object, inspector) : []),
        ...(event?.reason === CLASH ? [event] : []),
      ];
      if (links.length + problems.length === 0)
        return print(
          `${kind.name} "${name}" is not shared and follows no source. See "clad ${kind.command} --help".`,
        );
      const copies = links.filter(
        (link) =>
          link.state === "Synced" && link.consent.startsWith("offer") && link.target.endsWith(`/${name}`),
      );
      const hidden = new Set(copies.length > MAX_EXPLAINED ? copies : []);
      for (const link of links) if (!hidden.has(link)) print(explanationOf(link));
      if (hidden.size > 0)
        print(
          `${hidden.size} copies for tenants are in sync. "clad ${kind.command} list -n ${namespace}" shows them.`,
        );
      for (const { reason, message } of problems) print(`${namespace}/${name}: ${reason}\n  ${message}`);
    },
  });

export const audit = (kind: SharedKind) =>
  action({
    names: ["audit"],
    summary: `list the shared ${kind.name}s of the whole cluster, including shares that no target has accepted`,
    flags: OUTPUT,
    async run(flags, session) {
      const inspector = await requireLinkInspector((await session.connect()).kube, kind, undefined);
      const [tenants, links] = [tenantReports(inspector), await linkReports(inspector)];
      const isUnclaimed = ({ source, target, consent }: LinkReport) =>
        source && !inspector.accepts(target, source) && !consent.startsWith("offer");
      const unclaimed = links.filter(isUnclaimed);
      const receiving = links.filter(({ state }) => isReceiving(state));
      const blocked = links.filter((link) => !isUnclaimed(link) && !isReceiving(link.state));
      if (await printData({ receiving, blocked, unclaimed, tenants }, flags.output)) return;

      const sections = {
        "Receiving:": receiving,
        "Asking, and not receiving:": blocked,
        [`Shared, but not accepted. Whoever creates the target can get the data, so remove unneeded shares with "clad ${kind.command} revoke":`]:
          unclaimed,
        "Offered to, or accepted for, present and future tenants:": tenants,
      };
      const shown = Object.entries(sections).map(
        ([title, each]) => `${title}\n${each.length > 0 ? linkTable(each, flags.output === "wide") : "None"}`,
      );
      print(shown.join("\n\n"));
    },
  });

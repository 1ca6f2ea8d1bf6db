/** The `clad secret` commands that only read. A link is a source Secret together with one target. */

import { UserError } from "../../../base/errors.ts";
import { createLimiter } from "../../../base/limiter.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import { grantErrorsOf } from "../../../propagation/link-policy.ts";
import { isReceiving } from "../../../propagation/link-controller.ts";
import { action } from "../../framework/flags.ts";
import { NAME } from "../../resources/common-flags.ts";
import { LISTING, OUTPUT, printData, table } from "../../output/printers.ts";
import { LinkInspector, type LinkReport } from "./link-inspector.ts";
import { warnOnce, print } from "../../output/terminal.ts";

/**
 * Loads the links of a namespace, or of the whole cluster. It throws if the user cannot list those Secrets.
 */
export async function requireLinkInspector(
  kube: KubeClient,
  namespace: string | undefined,
): Promise<LinkInspector> {
  const inspector = await LinkInspector.of(kube, namespace);
  if (inspector) return inspector;
  throw new UserError(
    namespace
      ? `You may not list Secrets in ${namespace}. Choose another namespace with -n.`
      : 'You may not list Secrets in every namespace. Use "clad secret list -n NAMESPACE".',
  );
}

/** Returns a report for each link whose source or target satisfies `matches`. */
export function linkReports(
  inspector: LinkInspector,
  matches: (end: Ref) => boolean = () => true,
): Promise<LinkReport[]> {
  const pairs = inspector
    .pairs()
    .filter(({ source, target }) => matches(target) || (source && matches(source)));
  const limiter = createLimiter(8);
  return Promise.all(pairs.map((pair) => limiter(() => inspector.report(pair))));
}

function linkTable(links: LinkReport[], wide = false): string {
  const columns = ["source", "target", "consent", "state", ...(wide ? (["message"] as const) : [])] as const;
  const rows = links.map((link) => columns.map((column) => link[column] || "-"));
  return table([columns.map((column) => column.toUpperCase()), ...rows]);
}

export const listLinks = action({
  names: ["list"],
  summary: "list the Secrets that a namespace shares and receives",
  flags: LISTING,
  async run(flags, session) {
    const { kube, namespace: given } = await session.connect();
    const namespace = flags["all-namespaces"] ? undefined : given;
    const inspector = await requireLinkInspector(kube, namespace);
    const links = await linkReports(inspector, (end) => !namespace || end.namespace === namespace);
    if (await printData(links, flags.output)) return;
    if (links.length === 0) return warnOnce("No links found.");
    print(linkTable(links, flags.output === "wide"));
  },
});

export const explain = action({
  names: ["explain"],
  summary: "explain why a Secret is or is not being copied, and print the fix",
  arguments: ["name"],
  flags: { ...NAME, ...OUTPUT },
  async run({ name, output }, session) {
    const { kube, namespace } = await session.connect();
    const inspector = await requireLinkInspector(kube, namespace);
    const links = await linkReports(inspector, (end) => keyOf(end) === keyOf({ namespace, name }));
    const secret = inspector.secret({ namespace, name });
    if (!secret && links.length === 0)
      throw new UserError(`Secret "${name}" does not exist in ${namespace}.`);
    if (await printData(links, output)) return;

    const problems = secret ? grantErrorsOf(secret, inspector) : [];
    if (links.length + problems.length === 0)
      return print(`Secret "${name}" is not shared and follows no source. See "clad secret --help".`);
    for (const { source, target, state, message } of links)
      print(`${source || "?"} -> ${target}: ${state}\n  ${message}`);
    for (const { reason, message } of problems) print(`${namespace}/${name}: ${reason}\n  ${message}`);
  },
});

export const audit = action({
  names: ["audit"],
  summary: "list the shared Secrets of the whole cluster, including shares that no target has accepted",
  flags: OUTPUT,
  async run(flags, session) {
    const inspector = await requireLinkInspector((await session.connect()).kube, undefined);
    const links = await linkReports(inspector);
    const unclaimed = links.filter(({ source, target }) => source && !inspector.accepts(target, source));
    const receiving = links.filter(({ state }) => isReceiving(state));
    const blocked = links.filter((link) => !unclaimed.includes(link) && !receiving.includes(link));
    if (await printData({ receiving, blocked, unclaimed }, flags.output)) return;

    const sections = {
      "Receiving:": receiving,
      "Asking, and not receiving:": blocked,
      'Shared, but not accepted. Whoever creates the target can get the data, so remove unneeded shares with "clad secret revoke":':
        unclaimed,
    };
    const shown = Object.entries(sections).map(
      ([title, each]) => `${title}\n${each.length > 0 ? linkTable(each, flags.output === "wide") : "None"}`,
    );
    print(shown.join("\n\n"));
  },
});

/** Lists the links that enter or leave a tenant. It reads no data. */

import { getOrCreate } from "../../base/data.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { evaluateLink } from "../../propagation/link-policy.ts";
import type { LinkInspector } from "../commands/sharing/link-inspector.ts";

export interface Flow {
  source: string;
  target: string;
  /**
   * `Flowing` if both sides consent to the link. Otherwise it is the reason that `clad secret explain`
   * gives.
   */
  state: string;
}

interface Link {
  source: Ref;
  target: Ref;
}

const indexes = new WeakMap<LinkInspector, Map<string, Link[]>>();

export async function flowsOf(
  tenant: string,
  inspector: LinkInspector,
): Promise<{ in: Flow[]; out: Flow[] }> {
  const index = indexes.get(inspector) ?? linksByNamespace(inspector);
  indexes.set(inspector, index);
  const flows = (end: keyof Link) =>
    Promise.all(
      (index.get(tenant) ?? [])
        .filter((link) => link[end].namespace === tenant)
        .map((link) => flowOf(link, inspector)),
    );
  return { in: await flows("target"), out: await flows("source") };
}

function linksByNamespace(inspector: LinkInspector): Map<string, Link[]> {
  const index = new Map<string, Link[]>();
  for (const { source, target } of inspector.pairs()) {
    if (!source || source.namespace === target.namespace) continue;
    for (const { namespace } of [source, target])
      getOrCreate(index, namespace, () => []).push({ source, target });
  }
  return index;
}

async function flowOf(link: Link, inspector: LinkInspector): Promise<Flow> {
  const [source, target] = [keyOf(link.source), keyOf(link.target)];
  const object = inspector.accepts(target, source) && inspector.object(link.target);
  const decision =
    object && inspector.access(link.target.namespace) === "known" && evaluateLink(object, inspector);
  const isFlowing = typeof decision === "object" && "grant" in decision;
  return { source, target, state: isFlowing ? "Flowing" : (await inspector.report(link)).state };
}

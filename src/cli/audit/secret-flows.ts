/** Lists the Secret links that enter or leave a tenant. It reads no Secret data. */

import { getOrCreate } from "../../base/data.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { judge } from "../../propagation/link-policy.ts";
import type { Survey } from "../commands/secret/link-inspector.ts";

export interface Flow {
  source: string;
  target: string;
  /**
   * `Flowing` if both Secrets consent to the link. Otherwise it is the reason that `clad secret explain`
   * gives.
   */
  state: string;
}

interface Link {
  source: Ref;
  target: Ref;
}

const indexes = new WeakMap<Survey, Map<string, Link[]>>();

export async function flowsOf(tenant: string, survey: Survey): Promise<{ in: Flow[]; out: Flow[] }> {
  const index = indexes.get(survey) ?? linksByNamespace(survey);
  indexes.set(survey, index);
  const flows = (end: keyof Link) =>
    Promise.all(
      (index.get(tenant) ?? [])
        .filter((link) => link[end].namespace === tenant)
        .map((link) => flowOf(link, survey)),
    );
  return { in: await flows("target"), out: await flows("source") };
}

function linksByNamespace(survey: Survey): Map<string, Link[]> {
  const index = new Map<string, Link[]>();
  for (const { source, target } of survey.pairs()) {
    if (!source || source.namespace === target.namespace) continue;
    for (const { namespace } of [source, target])
      getOrCreate(index, namespace, () => []).push({ source, target });
  }
  return index;
}

async function flowOf(link: Link, survey: Survey): Promise<Flow> {
  const [source, target] = [keyOf(link.source), keyOf(link.target)];
  const secret = survey.asks(target, source) && survey.secret(link.target);
  const judgement = secret && survey.access(link.target.namespace) === "known" && judge(secret, survey);
  const isFlowing = typeof judgement === "object" && "grant" in judgement;
  return { source, target, state: isFlowing ? "Flowing" : (await survey.report(link)).state };
}

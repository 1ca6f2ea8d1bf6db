/** Builds the data for the console's overview and its search. */

import { compareText, groupBy } from "../../base/data.ts";
import type { FoundObject, ObjectKind, OverviewPage, Row, SearchPage } from "../../console/api-types.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Deployments } from "../../kube/kinds.ts";
import { selector } from "../../kube/objects.ts";
import { findControlPlane } from "../client/discovery.ts";
import { isBroken, type Contents } from "./inventory.ts";
import { noting } from "./rows.ts";

const KINDS: ObjectKind[] = ["Tenant", "Environment", "Build", "Function", "Route", "Trigger"];

/** One tenant with many problems must not hide those of the others. */
const MAX_PROBLEMS = { ofTenant: 5, inAll: 100 };
const MAX_FOUND = 100;

const byName = (a: FoundObject, b: FoundObject) =>
  compareText(a.tenant, b.tenant) || compareText(a.name, b.name);
const byKind = (a: FoundObject, b: FoundObject) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind);

export async function overviewOf(
  kube: KubeClient,
  { objects, notes: given, tenants }: Contents,
): Promise<OverviewPage> {
  const notes = [...given];
  const components = tenants && (await noting(notes)("Cladding's components", unreadyComponents(kube)));
  const counts = KINDS.map((kind) => {
    const own = objects.filter((each) => each.kind === kind);
    return { kind, all: own.length, broken: own.filter(isBroken).length };
  });
  const broken = objects
    .filter(isBroken)
    .sort((a, b) => compareText(a.tenant, b.tenant) || byKind(a, b) || byName(a, b));
  const ofTenants = [...groupBy(broken, ({ tenant }) => tenant).values()];
  const problems = ofTenants
    .flatMap((own) => (tenants ? own.slice(0, MAX_PROBLEMS.ofTenant) : own))
    .slice(0, MAX_PROBLEMS.inAll);
  const more =
    broken.length > problems.length
      ? [`These are ${problems.length} of ${broken.length} problems. A tenant's page has all of its own.`]
      : [];
  return { counts, problems, components: components ?? [], notes: [...notes, ...more] };
}

async function unreadyComponents(kube: KubeClient): Promise<Row[]> {
  const namespace = await findControlPlane(kube);
  const { items } = await kube.list(Deployments, { namespace });
  return items.flatMap(({ metadata: { name }, spec, status }): Row[] => {
    const [ready, wanted] = [status?.readyReplicas ?? 0, spec?.replicas ?? 1];
    if (ready >= wanted) return [];
    const message = `Run "kubectl describe pods -n ${namespace} -l ${selector(spec?.selector.matchLabels ?? {})}".`;
    return [
      { name, cells: [`${ready} of ${wanted}`], state: { status: "False", reason: "NotReady", message } },
    ];
  });
}

/** Finds the objects whose tenant, name or path has every word. Those with a matching name come first. */
export function search({ objects, notes }: Contents, text: string): SearchPage {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const isNamed = ({ name, detail = "" }: FoundObject, word: string) =>
    name.includes(word) || detail.toLowerCase().includes(word);
  const matches = (each: FoundObject) =>
    words.some((word) => isNamed(each, word)) &&
    words.every((word) => isNamed(each, word) || each.tenant.includes(word));
  const isExact = ({ name }: FoundObject) => Number(words.includes(name));
  const found = objects
    .filter(matches)
    .sort((a, b) => isExact(b) - isExact(a) || byKind(a, b) || byName(a, b));
  return { total: found.length, found: found.slice(0, MAX_FOUND), notes };
}

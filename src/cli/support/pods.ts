import { functionOf, isReady, stateOf } from "../../api/function-pods.ts";
import { Pods } from "../../kube/kinds.ts";
import { selector } from "../../kube/objects.ts";
import { note, print, table } from "./output.ts";
import type { Connection } from "./session.ts";

export async function printPods(
  { kube, namespace }: Connection,
  labels: Record<string, string>,
): Promise<void> {
  const { items } = await kube.list(Pods, { namespace, labelSelector: selector(labels) });
  if (items.length === 0) return note("No pods found.");
  const rows = items.map((pod) => [
    pod.metadata.name,
    stateOf(pod),
    functionOf(pod)?.name ?? "-",
    isReady(pod) ? "True" : "False",
  ]);
  print(table([["NAME", "STATE", "FUNCTION", "READY"], ...rows]));
}

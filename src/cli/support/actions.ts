/** Commands that are the same for several kinds. */
import { functionOf, isReady, stateOf } from "../../api/function-pods.ts";
import type { HasConditions } from "../../kube/conditions.ts";

import { selector, type Kind } from "../../kube/objects.ts";
import { action } from "./flags.ts";
import { listPods, mustGet, NAME } from "./objects.ts";
import { asManifest, note, OUTPUT, print, printData, printObjects, table, type Listing } from "./output.ts";

/** Shows one object: bare in JSON and YAML, and otherwise as a table of one row. */
export function showAction<T extends HasConditions>(name: string, summary: string, listing: Listing<T>) {
  return action({
    names: [name],
    summary,
    flags: { ...NAME, ...OUTPUT },
    async run(flags, session) {
      const object = await mustGet(await session.connect(), listing.kind, flags.name);
      if (!(await printData(asManifest(listing.kind, object), flags.output)))
        await printObjects(listing, [object], flags);
    },
  });
}

/** Lists the pods that carry an object's name in `label`. */
export function podsAction(summary: string, kind: Kind, label: string) {
  return action({
    names: ["pods", "pod", "po"],
    summary,
    flags: NAME,
    async run({ name }, session) {
      const connection = await session.connect();
      await mustGet(connection, kind, name);
      const items = await listPods(connection, { labelSelector: selector({ [label]: name }) });
      if (items.length === 0) return note("No pods found.");
      const rows = items.map((pod) => [
        pod.metadata.name,
        stateOf(pod),
        functionOf(pod)?.name ?? "-",
        isReady(pod) ? "True" : "False",
      ]);
      print(table([["NAME", "STATE", "FUNCTION", "READY"], ...rows]));
    },
  });
}

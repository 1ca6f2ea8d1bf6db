/** Lists the triggers of all kinds, with the qualified names that they call. */

import { referencedName } from "../../api/function-target.ts";
import {
  HttpTriggers,
  QueueTriggers,
  TimeTriggers,
  WatchTriggers,
  type HttpTrigger,
} from "../../api/kinds.ts";
import type { HasConditions } from "../../kube/conditions.ts";
import type { Kind, Stored } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { listObjects } from "../resources/crud.ts";

interface Trigger extends HasConditions {
  spec: { functionref?: Partial<HttpTrigger["spec"]["functionref"]> };
}

export interface ListedTrigger {
  kind: Kind<Trigger>;
  object: Stored<Trigger>;
  /** The qualified names that it calls. */
  targets: string[];
}

export async function listTriggers(connection: Connection): Promise<ListedTrigger[]> {
  const kinds = [HttpTriggers, TimeTriggers, WatchTriggers, QueueTriggers] as Kind<Trigger>[];
  const lists = kinds.map(async (kind) =>
    (await listObjects(connection, kind)).map((object) => {
      const reference = object.spec.functionref;
      const isSplit = reference?.type === "function-weights";
      const targets = isSplit ? Object.keys(reference.functionweights ?? {}) : [referencedName(reference)];
      return { kind, object, targets };
    }),
  );
  return (await Promise.all(lists)).flat();
}

/** Turns objects into the rows and states that the console shows. */

import { executorOf, functionsIn, isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { withWorkers } from "../../api/workers.ts";
import type { Row, State } from "../../console/api-types.ts";
import { currentCondition, type HasConditions } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import { ROUTES } from "../commands/route.ts";
import { formatError } from "../framework/format-error.ts";

/** Returns the `Ready` condition. A function whose earlier code serves is ready, and shows why its new code does not. */
export function stateOfObject(object: HasConditions): State {
  const [ready, loaded] = [currentCondition(object, "Ready"), currentCondition(object, "Loaded")];
  const {
    status = "Unknown",
    reason = "Pending",
    message = "",
  } = (ready?.status !== "False" && loaded?.status === "False" ? loaded : ready) ?? {};
  return { status, reason, message };
}

export function rowOf(object: Stored<HasConditions>, cells: (string | number | undefined)[]): Row {
  return {
    name: object.metadata.name,
    cells: cells.map((cell) => String(cell ?? "")),
    state: stateOfObject(object),
  };
}

export function routeRow(route: Stored<HttpTrigger>): Row {
  return rowOf(
    route,
    Object.values(ROUTES.columns).map((cell) => cell(route)),
  );
}

export function podRow(pod: FunctionPod): Row {
  const reason = executorOf(pod) === "builder" ? "builder" : stateOf(pod);
  const waiting = pod.status?.containerStatuses?.find(({ state }) => state?.waiting)?.state?.waiting;
  const functions = withWorkers([pod])
    .flatMap(functionsIn)
    .map(({ name }) => name);
  return {
    name: pod.metadata.name,
    cells: [functions.join(", "), pod.metadata.labels?.[Label.environmentName] ?? ""],
    state: {
      status: isReady(pod) && ["builder", "warm", "serving"].includes(reason) ? "True" : "Unknown",
      reason: waiting?.reason ?? reason,
      message: waiting?.message ?? "",
    },
  };
}

/** Returns a function that awaits a read. If the read fails, it adds a note that `what` is not shown. */
export function noting(notes: string[]) {
  return <T>(what: string, read: Promise<T>) =>
    read.catch((error: unknown) => void notes.push(`${what} are not shown. ${formatError(error)}`));
}

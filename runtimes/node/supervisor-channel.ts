/** Connects a worker of a packed pod to the pod's supervisor. */

import { Socket } from "node:net";
import { SUPERVISOR_FD, WARM_UP_VARIABLE } from "../../src/api/worker-protocol.ts";

/** Returns `undefined` in a runtime that is not a worker. */
export function connectToSupervisor() {
  const kinds = process.env[WARM_UP_VARIABLE];
  if (kinds === undefined) return undefined;
  Reflect.deleteProperty(process.env, WARM_UP_VARIABLE);
  const socket = new Socket({ fd: SUPERVISOR_FD }).on("close", () => process.exit(1)).resume();
  return { kindsToWarmUp: kinds.split(","), report: (value: string | number) => socket.write(String(value)) };
}

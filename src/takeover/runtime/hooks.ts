/** Connects a takeover to the start of a component and to its leader election. */

import type { TakeoverHooks } from "../../component/run.ts";
import { FissionState } from "./fission-state.ts";
import { waitForStartupOrder, whileFissionAbsent } from "./startup-order.ts";

export const takeoverHooks: TakeoverHooks<FissionState> = async (component, options, keys) => {
  const fission = new FissionState(options, keys);
  await fission.whenSynced();
  await waitForStartupOrder(component, { ...options, fission });
  return {
    fission,
    whileMayLead: (signal, runElection) => whileFissionAbsent(component, { fission, signal }, runElection),
  };
};

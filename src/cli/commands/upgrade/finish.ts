/** Defines the flags and output of `clad upgrade finish`. */

import { UserError } from "../../../base/errors.ts";
import { MINUTE } from "../../../base/time.ts";
import { stepsToIsolation } from "../../../takeover/remaining-steps.ts";
import { TakeoverState } from "../../../takeover/state.ts";
import { finishTakeover } from "../../../takeover/steps/finish.ts";
import { action, duration, toggle } from "../../framework/flags.ts";
import { warnOnce, print } from "../../output/terminal.ts";
import { rotateMaster } from "../keys/rotate.ts";
import { adminAccess } from "./access.ts";

export const finish = action({
  names: ["finish"],
  summary:
    "end a takeover: close the migration windows and rotate the master key; you cannot roll back afterwards",
  flags: {
    force: toggle(
      "also close migration windows that still have Fission's pods, and replace or delete those pods",
      "f",
    ),
    timeout: duration(
      "how long to wait for pods to be replaced, and for the master key to leave tenants' Secrets (default 5m)",
    ),
  },
  async run({ force = false, timeout: timeoutMs = 5 * MINUTE }, session) {
    if (session.options.namespace)
      throw new UserError("A takeover is finished for all tenants at once. Leave out -n.");
    await TakeoverState.use(await adminAccess(await session.connect()), async (state, signal) => {
      const { kube, controlPlane } = state;
      const finishedAt = await finishTakeover(state, {
        force,
        timeoutMs,
        signal,
        rotateMasterKey: (keyId) => rotateMaster(kube, controlPlane, { unlessChangedFrom: keyId }),
        onChange: print,
        onNotice: warnOnce,
      });
      print(`The takeover was finished at ${finishedAt}.`);
      print(await stepsToIsolation(kube, controlPlane, signal));
    });
  },
});

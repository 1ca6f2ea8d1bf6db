/** Defines the flags and output of `clad upgrade cycle`. */

import { UserError } from "../../../base/errors.ts";
import { createLimiter } from "../../../base/limiter.ts";
import { MINUTE, SECOND, sleepOrAbort } from "../../../base/time.ts";
import { TakeoverState } from "../../../takeover/state.ts";
import {
  describeTarget,
  explainFailure,
  findCycleTargets,
  replaceTarget,
  type CycleTarget,
} from "../../../takeover/steps/cycle.ts";
import { action, duration, integer, toggle } from "../../framework/flags.ts";
import { print, remark } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";

export const cycle = action({
  names: ["cycle"],
  summary:
    "replace function pods that have an outdated pod template, starting each new pod first; with -n, in one tenant",
  flags: {
    parallel: integer("how many pods or Deployments to replace at a time (default 1)"),
    pause: duration("how long to pause between replacements (default 0s)"),
    timeout: duration("how long to wait for each replacement (default 5m)"),
    all: toggle("also replace pods that look current, for example after a change of runtimePodSpec"),
    "dry-run": toggle("only list what would be replaced"),
  },
  async run({ parallel = 1, pause = 0, timeout = 5 * MINUTE, all = false, "dry-run": dryRun }, session) {
    if (parallel < 1) throw new UserError("Give --parallel 1 or more.");
    const { kube } = await session.connect();
    const targets = await TakeoverState.use(await adminAccess({ kube }), (state) => {
      if (!dryRun) state.requireComponentsReplaced();
      return findCycleTargets(state, state.selectTenants(session.options.namespace), all);
    });
    if (targets.length === 0) return print("No function pod has an outdated template.");
    if (dryRun) return print(targets.map((target) => `Would replace ${describeTarget(target)}`).join("\n"));

    const limiter = createLimiter(parallel);
    const cycleOne = async (target: CycleTarget, i: number) => {
      if (i >= parallel) await sleepOrAbort(pause);
      const isReplaced = await replaceTarget(kube, target, timeout);
      const name = describeTarget(target);
      if (isReplaced) print(`Replaced ${name}`);
      else remark(`Not replaced in ${timeout / SECOND} s: ${name}. ${await explainFailure(kube, target)}`);
      return isReplaced;
    };
    const results = await Promise.all(targets.map((target, i) => limiter(() => cycleOne(target, i))));
    const failed = results.filter((isReplaced) => !isReplaced).length;
    if (failed === 0) return print(`Replaced all ${targets.length}.`);
    throw new UserError(
      `${failed} of ${targets.length} could not be replaced, and still serve requests. The executor keeps trying.`,
    );
  },
});

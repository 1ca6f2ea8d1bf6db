/** Defines the flags and output of `clad upgrade rollback`. */

import { UserError } from "../../../base/errors.ts";
import { action, text, toggle } from "../../framework/flags.ts";
import { OUTPUT, printData } from "../../output/printers.ts";
import { print, warn } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";

export const rollback = action({
  names: ["rollback"],
  summary:
    "prepare a rollback to Fission and print the commands for it; run it again afterwards to delete Cladding's objects",
  flags: {
    "fission-dir": text(
      "a checkout of the Fission version that was running, to take its chart and CRDs from",
    ),
    "dry-run": toggle("only print the commands"),
    force: toggle(
      "roll back even if Environments have a built-in runtime or Functions have variables, which Fission lacks",
    ),
    ...OUTPUT,
  },
  async run({ "fission-dir": fissionDir, "dry-run": dryRun, force, output }, session) {
    // These are loaded late, so that other commands start faster.
    const { findFission } = await import("../../../takeover/discover.ts");
    const { listBuiltInEnvironments, listFunctionsWithVariables, planRollback, prepareRollback } =
      await import("../../../takeover/steps/rollback.ts");
    const { hasTakeoverState, removeCladdingObjects } =
      await import("../../../takeover/steps/rollback-cleanup.ts");
    const access = await adminAccess(await session.connect());

    const fission = await findFission(access.kube, access.controlPlane);
    if (fission) {
      if (!dryRun && (await hasTakeoverState(access)))
        warn(
          `Removed ${await removeCladdingObjects(access, fission)} function pods and Deployments that Cladding created.`,
        );
      if (!(await printData({ done: true, commands: [] }, output)))
        print(`Fission ${fission.version} is in charge.`);
      return;
    }

    const commands = await planRollback(access, fissionDir);
    const builtIn = await listBuiltInEnvironments(access.kube);
    const withVariables = await listFunctionsWithVariables(access.kube);
    const problems = [
      builtIn.length > 0 &&
        `Fission cannot run these Environments, which have a built-in runtime: ${builtIn.join(", ")}. ` +
          'Move each to Fission\'s images with "clad env update -n NAMESPACE --name NAME --image IMAGE --builder IMAGE", ' +
          "or delete it. To roll back anyway and stop their functions, pass --force.",
      withVariables.length > 0 &&
        `Fission would run these Functions without their variables and mount paths: ${withVariables.join(", ")}. ` +
          "Remove env, envFrom and mountPath from each, or delete it. To roll back anyway and lose those fields, pass --force.",
    ].filter(Boolean);
    if (problems.length > 0) {
      if (!dryRun && !force) throw new UserError(problems.join("\n"));
      warn(problems.join("\n"));
    }
    if (!dryRun) await prepareRollback(access, warn);
    if (await printData({ done: false, commands }, output)) return;
    const intro = dryRun
      ? 'Nothing has been changed. After "clad upgrade rollback", you would run:'
      : "Functions that have a pod keep serving. No other function can start, and no Package is built, until you run:";
    print([intro, "", ...[...commands, "clad upgrade rollback"].map((line) => `  ${line}`)].join("\n"));
  },
});

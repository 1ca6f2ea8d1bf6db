/** Defines `clad tenant audit`. */

import { UserError } from "../../../base/errors.ts";
import { formatReport } from "../../audit/print.ts";
import { probeNetwork } from "../../audit/probe.ts";
import { takeSnapshot } from "../../audit/snapshot.ts";
import { action, toggle } from "../../framework/flags.ts";
import { OUTPUT, printData } from "../../output/printers.ts";
import { warnOnce, print } from "../../output/terminal.ts";

/**
 * The exit status of an incomplete audit. Scripts can tell it from a clean audit (0) and from a breach (1).
 */
const INCOMPLETE_STATUS = 2;

export const audit = action({
  names: ["audit"],
  summary: "check that tenants are isolated from each other, and fail on a breach; use -n for one tenant",
  flags: {
    probe: toggle(
      "also start a pod in a tenant's namespace, and test that the network blocks its connections",
    ),
    ...OUTPUT,
  },
  async run({ probe = false, output }, session) {
    const [{ kube }, { buildReport }] = await Promise.all([
      session.connect(),
      import("../../audit/report.ts"),
    ]);
    const snapshot = await takeSnapshot(kube, { tenantName: session.options.namespace, withPods: probe });
    const report = await buildReport(snapshot, probe ? await probeNetwork(kube, snapshot) : undefined);
    if (!(await printData(report, output))) print(formatReport(report, output === "wide"));

    const breaches = report.findings.filter(({ level }) => level === "breach").length;
    if (breaches > 0)
      throw new UserError(`The audit found ${breaches} ${breaches > 1 ? "breaches" : "breach"}.`);
    if (report.result === "incomplete") {
      process.exitCode = INCOMPLETE_STATUS;
      warnOnce("\nNo breach was found, but the audit is incomplete.");
    } else {
      warnOnce(
        `\nNo breach was found.${probe ? "" : " Add --probe to see whether the network enforces the policies."}`,
      );
    }
  },
});

/** Implements `clad upgrade check`: runs the preflight with the release's values, and builds the Helm command. */

import { UserError } from "../../base/errors.ts";
import { findFission, setFlagsMatching, valuesMatching } from "../discover.ts";
import { takeoverCommand, type ChartOptions } from "../helm/commands.ts";
import { revisionsOf } from "../helm/release.ts";
import { ChartValues } from "../helm/values.ts";
import type { ControlPlaneAccess } from "../objects.ts";
import { rateFindings, blockedMessageOf, findingIf } from "../preflight/findings.ts";
import { preflight } from "../preflight/preflight.ts";

export interface CheckOptions extends ChartOptions {
  /** The YAML documents of `valuesFiles`, in order. */
  documents: unknown[];
  /** The codes of the blockers that the operator accepts. */
  accept?: string[];
}

/** Returns what a takeover would do and what blocks it. It changes nothing. `report` is the command's JSON output. */
export async function checkTakeover({ kube, controlPlane }: ControlPlaneAccess, options: CheckOptions) {
  const { documents, valuesFiles = [], accept = [] } = options;
  const fission = await findFission(kube, controlPlane);
  if (!fission)
    throw new UserError(`There is no Fission to take over in ${controlPlane}. See "clad upgrade status".`);

  const revisions = await revisionsOf(kube, fission.executor);
  const [latest] = revisions;
  if (!latest && valuesFiles.length === 0)
    throw new UserError(
      "Helm has no record of this Fission install, which is normal under Argo CD. Give its values with --values FILE.",
    );

  // Helm reuses the values of the last revision that succeeded.
  const releaseValues = (revisions.find(({ info }) => info.status === "deployed") ?? latest)?.config;
  const explicit = new ChartValues(releaseValues, ...documents);
  const values = new ChartValues(valuesMatching(fission), releaseValues, ...documents);
  const set = setFlagsMatching(fission).flatMap(([path, value]) =>
    explicit.at(path) === undefined ? `${path}=${value}` : [],
  );
  const { findings: found, ...summary } = await preflight(kube, fission, values);
  // Here this finding can only come from the operator's own values, so it is accepted. The chart's hook needs the code
  // in `takeover.accept`, because it cannot tell those values from the chart's defaults.
  const intended = found.flatMap(([code]) => (code === "isolation-changed" ? code : []));
  const accepted = [...new Set([...values.list("takeover.accept"), ...accept, ...intended])];
  if (accepted.length > 0) set.push(`takeover.accept={${accepted.join()}}`);
  const busy = findingIf(
    latest?.info.status.startsWith("pending"),
    "release-busy",
    `Revision ${latest?.version} of the release is ${latest?.info.status}. Wait until that Helm operation has ended.`,
  );
  const findings = rateFindings([...busy, ...found], accepted);
  const command = latest && takeoverCommand(latest, options, set);
  const blockedMessage = blockedMessageOf(findings);

  const { version, mode, executor } = fission;
  return {
    report: { ready: !blockedMessage, controlPlane, version, mode, ...summary, findings, set, command },
    blockedMessage,
    isFlux: "helm.toolkit.fluxcd.io/name" in (executor.metadata.labels ?? {}),
    namesImage: Boolean(options.image ?? new ChartValues(...documents).text("repository")),
  };
}

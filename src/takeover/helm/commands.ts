/** Builds the commands that an operator runs to take over from Fission, and to go back to it. */

import { shellCommand } from "../../base/shell.ts";
import type { HelmRevision } from "./release.ts";

const WAIT_FLAGS = ["--wait", "--timeout", "15m"];
const FISSION_VALUES_FILE = "fission-values.yaml";

export interface ChartOptions {
  /** The location of Cladding's chart. */
  chart?: string;
  valuesFiles?: string[];
  /** The values that name Cladding's image, as an argument of `--set-string`. */
  image?: string;
}

/** Returns the `helm upgrade` command that starts a takeover. Each of `set` is an argument of `--set`. */
export function takeoverCommand(
  latest: HelmRevision,
  { chart = "charts/cladding", valuesFiles = [], image }: ChartOptions,
  set: string[],
): string {
  return shellCommand(
    ...["helm", "upgrade", latest.name, chart, "--namespace", latest.namespace],
    // Without this flag, `--set` drops the release's values. With `--reuse-values`, Fission's defaults hide Cladding's.
    "--reset-then-reuse-values",
    ...valuesFiles.flatMap((path) => ["--values", path]),
    ...(image ? ["--set-string", image] : []),
    ...set.flatMap((setting) => ["--set", setting]),
    ...WAIT_FLAGS,
    ...conflictFlags(latest),
  );
}

/**
 * Returns the commands that install Fission's CRDs and chart again. They use `helm upgrade`, because `helm rollback`
 * fails on retained objects and restores old Secrets. `fissionDir` is a checkout of Fission to use instead of downloads.
 */
export function rollbackCommands(
  revisions: HelmRevision[],
  recordedVersion: string,
  fissionDir: string | undefined,
): string[] {
  const lastFission = revisions.find(
    ({ chart, info }) =>
      chart.metadata.name !== "cladding" && ["deployed", "superseded"].includes(info.status),
  );
  const version = (lastFission?.chart.metadata.version ?? recordedVersion).replace(/^v/, "");
  const crds = fissionDir ? `${fissionDir}/crds/v1` : `github.com/fission/fission/crds/v1?ref=v${version}`;
  const applyCrds = shellCommand("kubectl", "apply", "--server-side", "--force-conflicts", "-k", crds);
  const [latest] = revisions;
  if (!latest)
    return [
      applyCrds,
      `# Point the application at Fission's chart ${version} and its old values, and sync it.`,
    ];

  const release = [latest.name, "--namespace", latest.namespace];
  const chart = fissionDir
    ? [`${fissionDir}/charts/fission-all`]
    : ["fission-all", "--repo", "https://fission.github.io/fission-charts", "--version", version];
  return [
    applyCrds,
    lastFission
      ? `${shellCommand("helm", "get", "values", ...release, "--revision", String(lastFission.version), "--output", "yaml")} > ${FISSION_VALUES_FILE}`
      : `# Helm no longer has Fission's revision. Put the values that it had into ${FISSION_VALUES_FILE}.`,
    shellCommand(
      ...["helm", "upgrade", latest.name, ...chart, "--namespace", latest.namespace],
      ...["--reset-values", "--values", FISSION_VALUES_FILE, "--take-ownership", ...conflictFlags(latest)],
      // Without this value, Fission's executor deletes every serving pod when it starts.
      ...["--set", "executor.adoptExistingResources=true"],
      ...WAIT_FLAGS,
    ),
  ];
}

/**
 * Helm 4 applies an upgrade in the way that it applied the last revision. With server-side apply, it stops halfway at a
 * conflict unless it has this flag. With client-side apply, it rejects the flag.
 */
function conflictFlags({ apply_method: method }: HelmRevision): string[] {
  return method === "ssa" ? ["--force-conflicts"] : [];
}

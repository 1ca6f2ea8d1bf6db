/** Performs the operator's steps of a takeover, and injects failures into them. */

import { mkdirSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect } from "vitest";
import type { UpgradeStatus } from "../../../src/cli/commands/upgrade/status.ts";
import { Pods } from "../../../src/kube/kinds.ts";
import { refOf } from "../../../src/kube/objects.ts";
import { ROOT, succeed } from "../../support/commands.ts";
import { eventually } from "../../support/eventually.ts";
import { CHART, cluster, files, IMAGE, killContainer } from "../fixtures.ts";
import { CONTROL_PLANE, FISSION } from "./fission-install.ts";
import { isFissionComponentPod, isCladdingPod } from "./invariant-watcher.ts";

/** Runs a line that `clad` has printed, as it is. */
export function runPrinted(line: string): Promise<string> {
  const PATH =
    FISSION.helm === "helm" ? process.env.PATH : [dirname(FISSION.helm), process.env.PATH].join(delimiter);
  return succeed(["bash", "-c", line], { cwd: files.dir, env: { PATH } });
}

export async function check() {
  const output = await cluster.clad(`upgrade check -o json --image ${IMAGE} --chart`, join(ROOT, CHART));
  return JSON.parse(output) as { command: string; tenants: string[]; findings: { code: string }[] };
}

export async function status(): Promise<UpgradeStatus> {
  return JSON.parse(await cluster.clad("upgrade status -o json")) as UpgradeStatus;
}

/**
 * Waits until no pod of a Fission component is left. Helm returns while the pods that it has replaced are
 * still terminating.
 */
export function waitForFissionToStop(): Promise<void> {
  return eventually(async () => {
    const old = (await cluster.pods(CONTROL_PLANE)).filter(isFissionComponentPod);
    expect(old.map(({ metadata }) => metadata.labels!.svc)).toEqual([]);
  });
}

/** Prepares a rollback, and returns the commands that install Fission again. */
export async function prepareRollback(): Promise<string[]> {
  const checkout = join(files.dir, "fission");
  for (const [path, folder] of Object.entries({ "charts/fission-all": "chart", "crds/v1": "crds" })) {
    mkdirSync(dirname(join(checkout, path)), { recursive: true });
    symlinkSync(join(FISSION.dir, folder), join(checkout, path));
  }
  const output = await cluster.clad("upgrade rollback -o json --fission-dir", checkout);
  return (JSON.parse(output) as { commands: string[] }).commands;
}

/**
 * Kills the tenant controller, so that it cannot clean up or release its Lease. Its pod is also deleted, to
 * avoid the kubelet's backoff.
 */
export function killController(): Promise<void> {
  return eventually(async () => {
    const pods = await cluster.pods(CONTROL_PLANE, "svc=tenantcontroller");
    const pod = pods.find((each) => isCladdingPod(each) && !each.metadata.deletionTimestamp)!;
    await killContainer(refOf(pod), "tenantcontroller");
    await cluster.kube.delete(Pods, refOf(pod));
  });
}

/**
 * Kills the tenant controller as soon as each of `moments` stops throwing. Each kill must happen before
 * `step` ends.
 */
export async function killingController<T>(
  step: Promise<T>,
  ...moments: (() => Promise<unknown>)[]
): Promise<T> {
  for (const hasCome of moments) {
    const killed = eventually(hasCome, 400_000).then(killController);
    const first = await Promise.race([killed.then(() => "the kill"), step.then(() => "the step's end")]);
    expect(first).toBe("the kill");
  }
  return step;
}

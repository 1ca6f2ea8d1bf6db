import { recordIn, type RecordType } from "../../../api/ledger.ts";
import { Label } from "../../../api/names.ts";
import {
  TAKEOVER_RECORDS,
  MIGRATION_WINDOW_RECORDS,
  type TakeoverRecord,
} from "../../../api/fission-compat.ts";
import { masterKeyId } from "../../../auth/key-id.ts";
import { UserError } from "../../../base/errors.ts";
import { ConfigMaps, Deployments } from "../../../kube/kinds.ts";
import { selector } from "../../../kube/objects.ts";
import { action, text, toggle } from "../../framework/flags.ts";
import { findControlPlane, readMasterKey } from "../../client/discovery.ts";
import { OUTPUT, printData } from "../../output/printers.ts";
import { print, remark } from "../../output/terminal.ts";
import type { Site } from "../../../takeover/steps/rollback.ts";

const VALUES_FILE = "fission-values.yaml";

export const rollback = action({
  names: ["rollback"],
  summary:
    "prepare the way back to Fission and print its commands; run it again after them, to clear away what is ours",
  flags: {
    "fission-dir": text("a checkout of the version of Fission that ran, to take its chart and CRDs from"),
    "dry-run": toggle("only print the commands"),
    ...OUTPUT,
  },
  async run(flags, session) {
    const { findInstallation } = await import("../../../takeover/discover.ts");
    const { clearAway, hasTraces } = await import("../../../takeover/steps/rollback.ts");
    const { kube } = await session.connect();
    const site = { kube, controlPlane: await findControlPlane(kube) };

    const fission = await findInstallation(kube, site.controlPlane);
    if (fission) {
      const isDue = (await hasTraces(site)) && !flags["dry-run"];
      if (isDue) remark(`Removed ${await clearAway(site, fission)} function pods and Deployments of ours.`);
      if (!(await printData({ done: true, commands: [] }, flags.output)))
        print(`Fission ${fission.version} is in charge.`);
      return;
    }

    const commands = await commandsFor(site, await reversibleTakeover(site), flags["fission-dir"]);
    if (!flags["dry-run"]) await prepare(site);
    if (await printData({ done: false, commands }, flags.output)) return;
    const lead = flags["dry-run"]
      ? 'Nothing has been changed. After "clad upgrade rollback", you would run:'
      : "Warm functions go on answering, but none can start and nothing is built until you have run:";
    print([lead, "", ...[...commands, "clad upgrade rollback"].map((line) => `  ${line}`)].join("\n"));
  },
});

async function recordsOf<R>({ kube, controlPlane: namespace }: Site, topic: RecordType<R>): Promise<R[]> {
  const { items } = await kube.list(ConfigMaps, {
    namespace,
    labelSelector: selector({ [Label.ledger]: topic.name }),
  });
  return items.flatMap((entry) => recordIn(entry, topic) ?? []);
}

async function latestTakeover(site: Site): Promise<TakeoverRecord | undefined> {
  const [first, ...others] = await recordsOf(site, TAKEOVER_RECORDS);
  return first && others.reduce((a, b) => TAKEOVER_RECORDS.merge(a, b), first);
}

async function reversibleTakeover(site: Site): Promise<TakeoverRecord> {
  const takeover = await latestTakeover(site);
  if (!takeover) throw new UserError(`The install in ${site.controlPlane} has not taken a Fission over.`);
  const master = masterKeyId(await readMasterKey(site.kube, site.controlPlane));
  const windows = await recordsOf(site, MIGRATION_WINDOW_RECORDS);
  if (takeover.finishedAt || (windows.length > 0 && !windows.some((window) => window.master === master)))
    throw new UserError(
      "The takeover is finished or its master key has been replaced, so there is no way back but a fresh install of Fission.",
    );
  return takeover;
}

async function prepare(site: Site): Promise<void> {
  const { makeExecutorStandby, removePoolsAndBuilders, requeueBuilds, stopComponent, widenServices } =
    await import("../../../takeover/steps/rollback.ts");
  // Or it would take the master key out of tenants' Secrets again.
  await stopComponent(site, "tenantcontroller");
  await widenServices(site);
  remark("Stopped the tenant controller.");
  // Until then Fission's components are all still there, and can simply stay.
  if (!(await latestTakeover(site))?.tenantsReadyAt) return;

  await Promise.all([makeExecutorStandby(site), stopComponent(site, "buildermgr")]);
  const removed = await removePoolsAndBuilders(site.kube);
  await requeueBuilds(site.kube);
  remark(`Put the executor on standby, stopped buildermgr, and removed ${removed} pools and builders.`);
}

/** An upgrade to Fission's chart, since `helm rollback` stumbles over kept objects, and puts back old Secrets. */
async function commandsFor({ kube, controlPlane }: Site, { from }: TakeoverRecord, dir: string | undefined) {
  const { commandLine, conflictFlags, revisionsOf } = await import("../../../takeover/helm/release.ts");
  const executor = await kube.get(Deployments, { namespace: controlPlane, name: "executor" });
  const revisions = executor ? await revisionsOf(kube, executor) : [];
  const old = revisions.find(
    ({ chart, info }) =>
      chart.metadata.name !== "cladding" && ["deployed", "superseded"].includes(info.status),
  );
  const version = (old?.chart.metadata.version ?? from.version).replace(/^v/, "");
  const crds = dir ? `${dir}/crds/v1` : `github.com/fission/fission/crds/v1?ref=v${version}`;
  const applyCrds = commandLine("kubectl", "apply", "--server-side", "--force-conflicts", "-k", crds);
  const [latest] = revisions;
  if (!latest)
    return [
      applyCrds,
      `# Point the application at Fission's chart ${version} and its old values, and sync it.`,
    ];

  const release = [latest.name, "--namespace", latest.namespace];
  const chart = dir
    ? [`${dir}/charts/fission-all`]
    : ["fission-all", "--repo", "https://fission.github.io/fission-charts", "--version", version];
  return [
    applyCrds,
    old
      ? `${commandLine("helm", "get", "values", ...release, "--revision", String(old.version), "--output", "yaml")} > ${VALUES_FILE}`
      : `# Helm no longer has Fission's revision. Put the values that it had into ${VALUES_FILE}.`,
    commandLine(
      ...["helm", "upgrade", latest.name, ...chart, "--namespace", latest.namespace],
      ...["--reset-values", "--values", VALUES_FILE, "--take-ownership", ...conflictFlags(latest)],
      // Or Fission's executor deletes every serving pod as it starts.
      ...["--set", "executor.adoptExistingResources=true"],
      ...["--wait", "--timeout", "15m"],
    ),
  ];
}

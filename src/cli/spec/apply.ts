/** Implements `spec validate` and `spec apply`. An apply runs every possible check before its first write. */

import { packageNameOf } from "../../api/defaults.ts";
import {
  Functions,
  HttpTriggers,
  Packages,
  TimeTriggers,
  WatchTriggers,
  type Archive,
  type Fn,
  type Package,
} from "../../api/kinds.ts";
import { getOrCreate, groupBy } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, namespaceOf, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import { ConnectionError } from "../../kube/transport.ts";
import { withScratch } from "../archive/code.ts";
import { explain } from "../framework/format-error.ts";
import { requireLoaded } from "../client/load-check.ts";
import { isTenant, noTenant } from "../resources/crud.ts";
import { announceTo, requireBuilt } from "../resources/packages.ts";
import type { Session } from "../framework/context.ts";
import { print, remark } from "../output/terminal.ts";
import { uploadFile } from "../client/storage.ts";
import { requireReady } from "../resources/wait.ts";
import { packAll, type Packed } from "./archives.ts";
import { labelWithCommit } from "./commit-label.ts";
import { Findings, titleOf, type SpecObject, type Specs } from "./model.ts";
import { claim, namespacesOf, type Found } from "./ownership.ts";
import { makePlan, overLatest, rehearse, write, type Step } from "./plan.ts";
import { readSpecs, type SpecLocation } from "./read.ts";
import { ARCHIVE_PARTS, checkReferences, placeIn, uploadNameOf } from "./references.ts";
import { rehearseRemoval, removeAll, spareCopies } from "./prune.ts";

export interface Checking extends SpecLocation {
  allowconflicts?: boolean;
  "force-namespace"?: boolean;
}

export interface Applying extends Checking {
  delete?: boolean;
  wait?: boolean;
  "dry-run"?: boolean;
  validation?: boolean;
  commitlabel?: boolean;
}

async function load(flags: Checking, namespace: string, findings: Findings): Promise<Specs> {
  const specs = await readSpecs(flags, findings);
  placeIn(specs, namespace, flags["force-namespace"] ?? false, findings);
  checkReferences(specs, findings);
  return specs;
}

/** Returns the namespaces of the specs that are tenants, and reports the others. */
async function tenantsOf(kube: KubeClient, specs: Specs, report: Findings["warn"]): Promise<string[]> {
  const tenants = [];
  for (const namespace of namespacesOf(specs)) {
    const first = specs.entries.find(({ object }) => namespaceOf(object) === namespace);
    if (await isTenant({ kube, namespace })) tenants.push(namespace);
    else if (first)
      report(
        first.source,
        ["metadata", "namespace"],
        noTenant(namespace).replace(/\.$/, " and --force-namespace."),
      );
  }
  return tenants;
}

export async function validate(flags: Checking & { offline?: boolean }, session: Session): Promise<void> {
  const filesAlone = (error: unknown) => void remark(`Only the files have been checked. ${explain(error)}`);
  const connection = flags.offline ? undefined : await session.connect().catch(filesAlone);
  const findings = new Findings();
  const specs = await load(flags, connection?.namespace ?? session.givenNamespace ?? "default", findings);
  const packed = await withScratch((scratch) => packAll(specs, scratch, findings, true));
  findings.settle();

  if (connection) {
    const { kube } = connection;
    try {
      const namespaces = await tenantsOf(kube, specs, (source, path, text) =>
        findings.warn(source, path, `The cluster has not checked what goes there. ${text}`),
      );
      const { steps } = await makePlan(specs, { kube, namespaces, packed, findings, ...flags });
      await rehearse(kube, steps, findings);
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      filesAlone(error);
    }
  }
  findings.settle();
  const counts = [...groupBy(specs.entries, ({ kind }) => kind.kind)].map(
    ([kind, { length }]) => `${length} ${kind}${length > 1 ? "s" : ""}`,
  );
  print(`The specs are valid: ${counts.join(", ") || "no objects"}.`);
}

export async function apply(flags: Applying, session: Session, signal?: AbortSignal): Promise<void> {
  const { kube, namespace } = await session.connect();
  const findings = new Findings({ strict: flags.validation });
  const specs = await load(flags, namespace, findings);
  if (flags.commitlabel) await labelWithCommit(specs);
  const isRehearsal = flags["dry-run"] ?? false;

  const { steps, origin, surplus, needed, doubtful } = await withScratch(async (scratch) => {
    const packed = await packAll(specs, scratch, findings, false);
    const namespaces = await tenantsOf(kube, specs, (...finding) => findings.mistake(...finding));
    findings.settle();
    const plan = await makePlan(specs, { kube, namespaces, packed, findings, ...flags });
    await rehearse(kube, plan.steps, findings);
    findings.settle();
    if (!isRehearsal) await uploadAll(kube, plan.steps, packed);
    return plan;
  });
  const doomed = flags.delete ? surplus : [];
  if (flags.delete) {
    spareCopies(doubtful);
    for (const each of needed) remark(`${titleOf(each)} stays, because the specs still refer to it.`);
  }
  await rehearseRemoval(kube, doomed);

  const applied: Applied[] = [];
  for (const step of steps) {
    const { entry, stored, isNeeded } = step;
    const object =
      isNeeded && !isRehearsal ? await overLatest(kube, step, (latest) => write(kube, step, latest)) : stored;
    if (isNeeded)
      print(`${titleOf(entry)} ${isRehearsal ? "would be " : ""}${stored ? "updated" : "created"}`);
    if (object) applied.push({ kind: entry.kind, object, isNew: isNeeded });
  }
  if (!isRehearsal) await claim(kube, applied, origin);
  await removeAll(kube, doomed, isRehearsal);
  if (doomed.length === 0 && !steps.some(({ isNeeded }) => isNeeded)) print("Everything up to date.");
  if (flags.wait && !isRehearsal) await awaitAll(kube, applied, signal);
}

/**
 * Uploads each large archive once for each tenant that needs it. An upload has no effect until a Package
 * refers to it.
 */
async function uploadAll(kube: KubeClient, steps: Step[], packed: Map<string, Packed>): Promise<void> {
  const uploads = new Map<string, Promise<Archive>>();
  for (const step of steps.filter(({ entry, isNeeded }) => isNeeded && entry.kind === Packages)) {
    const [{ spec }, desired] = [step.entry.object as Package, step.desired(step.stored) as Package];
    const namespace = namespaceOf(desired);
    for (const part of ARCHIVE_PARTS) {
      const file = packed.get(uploadNameOf(desired.spec[part]) ?? "")?.file;
      if (!file) continue;
      const uploaded = await getOrCreate(uploads, `${namespace} ${file}`, () =>
        uploadFile({ kube, namespace }, file),
      );
      spec[part] = { type: "url", ...uploaded };
    }
  }
}

interface Applied extends Found {
  /** Whether this apply created or updated the object. */
  isNew: boolean;
}

/**
 * Waits for builds, printing their logs, and then for functions and triggers. It reports all failures of the
 * first stage that fails.
 */
async function awaitAll(
  kube: KubeClient,
  applied: Applied[],
  signal: AbortSignal | undefined,
): Promise<void> {
  const at = (object: SpecObject) => ({ kube, namespace: namespaceOf(object) });
  const each = async <T extends SpecObject>(
    kind: Kind<T>,
    check: (object: Stored<T>, isNew: boolean) => Promise<void>,
  ) => {
    const checks = applied.flatMap((one) =>
      one.kind === kind ? check(one.object as Stored<T>, one.isNew) : [],
    );
    const failures = (await Promise.allSettled(checks)).flatMap((result) =>
      result.status === "rejected" ? explain(result.reason) : [],
    );
    signal?.throwIfAborted();
    if (failures.length > 0) throw new UserError(failures.join("\n"));
  };

  const changed = new Map<string, Stored<Package>>();
  await each(Packages, async (pkg, isNew) => {
    const isNews = isNew || pkg.status?.buildstatus !== "succeeded";
    const onLine = (line: string) => isNews && print(`${pkg.metadata.name} | ${line}`);
    await requireBuilt(at(pkg), pkg, { onLine, signal });
    if (isNew) changed.set(keyOf(refOf(pkg)), pkg);
  });
  const functions: Stored<Fn>[] = [];
  await each(Functions, async (fn) => {
    const pkg = changed.get(keyOf({ namespace: namespaceOf(fn), name: packageNameOf(fn) }));
    functions.push(pkg ? await announceTo(at(fn), fn, pkg) : fn);
  });
  await requireLoaded(kube, functions, signal);
  // Message queue triggers are not awaited, because a later step often sets up their broker.
  for (const kind of [HttpTriggers, TimeTriggers, WatchTriggers] as Kind<SpecObject>[])
    await each(kind, (trigger) => requireReady(at(trigger), kind, trigger, signal));
  print("Everything is ready.");
}

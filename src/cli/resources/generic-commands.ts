/** Builds the commands that work the same way for several kinds, such as `get`, `list` and `wait`. */

import { executorOf, functionsIn, isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { currentCondition, type HasConditions } from "../../kube/conditions.ts";
import { Pods } from "../../kube/kinds.ts";
import { namespaceOf, type Kind, type Stored } from "../../kube/objects.ts";
import { action, duration, oneOf, required, text, type Values } from "../framework/flags.ts";
import { DELETION, NAME } from "./common-flags.ts";
import { deleteObject, listObjects, listPods, mustGet } from "./crud.ts";
import {
  asManifest,
  LISTING,
  OUTPUT,
  printData,
  printManifests,
  printObjects,
  table,
  type Listing,
} from "../output/printers.ts";
import { warnOnce, print } from "../output/terminal.ts";
import type { Connection } from "../framework/context.ts";
import { versionsIn } from "../../api/versions/pods.ts";
import { ofPod, withWorkers } from "../../api/workers.ts";

/**
 * Builds a command that shows one object: as a single manifest in JSON or YAML, or as a table with one row.
 */
export function showAction<T extends HasConditions>(name: string, summary: string, listing: Listing<T>) {
  return action({
    names: [name],
    summary,
    flags: { ...NAME, ...OUTPUT },
    async run(flags, session) {
      const object = await mustGet(await session.connect(), listing.kind, flags.name);
      if (!(await printData(asManifest(listing.kind, object), flags.output)))
        await printObjects(listing, [object], flags);
    },
  });
}

export function listAction<T extends HasConditions>(
  listing: Listing<T>,
  summary: string,
  { name = "list", filter = () => true }: { name?: string; filter?: (object: T) => boolean } = {},
) {
  return action({
    names: [name],
    summary,
    flags: LISTING,
    async run(flags, session) {
      const objects = await listObjects(await session.connect(), listing.kind, flags);
      await printObjects(listing, objects.filter(filter), flags);
    },
  });
}

export function deleteAction(kind: Kind, summary: string) {
  return action({
    names: ["delete"],
    summary,
    flags: DELETION,
    run: async (flags, session) => deleteObject(await session.connect(), kind, flags),
  });
}

export function waitAction<T extends HasConditions>(kind: Kind<T>) {
  return action({
    names: ["wait"],
    summary: `wait until the ${kind.kind} has a condition`,
    flags: {
      ...NAME,
      for: required(text("the condition to wait for, as condition=TYPE or condition=TYPE=STATUS")),
      timeout: duration("how long to wait (default 60s)"),
    },
    async run({ name, for: wanted, timeout = MINUTE }, session) {
      const [, type, status = "True"] = /^condition=([^=]+)(?:=(true|false|unknown))?$/i.exec(wanted) ?? [];
      if (!type) throw new UserError("Write --for as condition=Ready, or as condition=Ready=False.");
      const { kube, namespace } = await session.connect();
      const same = (a: string, b = "") => a.toLowerCase() === b.toLowerCase();
      let state = "";
      const isMet = async () => {
        const object = await kube.get(kind, { namespace, name });
        const spelled = object?.status?.conditions?.find((each) => same(type, each.type))?.type;
        const condition = currentCondition(object, spelled ?? type);
        if (!object) state = `It does not exist in ${namespace}.`;
        else if (!condition) state = "No controller has set that condition for the current spec.";
        else state = `It is ${condition.status}: ${condition.message}`;
        return same(status, condition?.status);
      };
      if (!(await poll(isMet, { timeoutMs: timeout, everyMs: 250 })))
        throw new UserError(
          `${kind.kind} "${name}" was not ${type}=${status} within ${timeout / SECOND} s. ${state}`,
        );
      print(`${kind.kind} "${name}" is ${type}=${status}`);
    },
  });
}

/** Builds the `delete`, `get`, `list` and `wait` commands of a kind. `noun` names the kind in the help. */
export function standardActions<T extends HasConditions>(
  listing: Listing<T>,
  noun: string,
  plural = `${noun}s`,
) {
  return [
    deleteAction(listing.kind, `delete a ${noun}`),
    showAction("get", `show one ${noun}`, listing),
    listAction(listing, `list ${plural}`),
    waitAction(listing.kind),
  ];
}

export const POD_LISTING = {
  ...NAME,
  executortype: oneOf(["poolmgr", "newdeploy", "container", "builder"], "list only pods of this type"),
  ...OUTPUT,
};

export function podsAction(summary: string, kind: Kind, isOf: (pod: FunctionPod, name: string) => boolean) {
  return action({
    names: ["pods", "pod", "po"],
    summary,
    flags: POD_LISTING,
    async run(flags, session) {
      const connection = await session.connect();
      await mustGet(connection, kind, flags.name);
      await printPods(connection, flags, (pod) => isOf(pod, flags.name));
    },
  });
}

export async function printPods(
  connection: Connection,
  { executortype, output }: Values<typeof POD_LISTING>,
  isShown: (pod: FunctionPod) => boolean,
  fn?: Stored<Fn>,
): Promise<void> {
  const all = await listPods(connection, { labelSelector: Label.executorType });
  const pods = withWorkers(all).filter(
    (pod) => isShown(pod) && (!executortype || executorOf(pod) === executortype),
  );
  const uids = new Set(pods.map(({ metadata }) => ofPod(metadata.uid)));
  if (
    await printManifests(
      Pods,
      all.filter(({ metadata }) => uids.has(metadata.uid)),
      output,
    )
  )
    return;
  if (pods.length === 0) return warnOnce("No pods found.");
  print(podTable(pods, output === "wide", fn));
}

/** Formats pods as a table. With `fn`, a last column shows the version of that function in each pod, if any. */
export function podTable(pods: FunctionPod[], wide = false, fn?: Stored<Fn>): string {
  const versions = pods.map((pod) => (fn ? versionsIn(pod, fn).join(",") : ""));
  const hasVersions = versions.some(Boolean);
  const header = ["NAME", "STATE", "FUNCTION", "READY"];
  if (wide) header.push("EXECUTOR", "NAMESPACE", "IP", "NODE");
  if (hasVersions) header.push("VERSION");
  const rows = pods.map((pod, i) => {
    const functions = functionsIn(pod).map(({ name }) => name);
    const cells = [pod.metadata.name, stateOf(pod), functions.join(","), isReady(pod) ? "True" : "False"];
    const more = wide ? [executorOf(pod), namespaceOf(pod), pod.status?.podIP, pod.spec?.nodeName] : [];
    return [...cells, ...more, ...(hasVersions ? [versions[i]] : [])].map((cell) => cell || "-");
  });
  return table([header, ...rows]);
}

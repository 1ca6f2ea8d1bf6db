/** Deletes objects for `spec apply --delete` and `spec destroy`. */

import { pathOf, ignoreStatus, withQuery, type KubeClient } from "../../kube/client.ts";
import { refOf } from "../../kube/objects.ts";
import { print, warn } from "../output/terminal.ts";
import { titleOf } from "./model.ts";
import type { ClusterObject } from "./ownership.ts";

/** Deletes the objects in a server-side dry run. It throws if any of them may not be deleted. */
export async function dryRunDelete(kube: KubeClient, objects: ClusterObject[]): Promise<void> {
  for (const { kind, object } of objects) {
    const target = withQuery(pathOf(kind, refOf(object)), { dryRun: "All" });
    await kube.json({ method: "DELETE", target }).catch(ignoreStatus(404));
  }
}

export async function deleteAll(
  kube: KubeClient,
  objects: ClusterObject[],
  isDryRun: boolean,
): Promise<void> {
  for (const each of objects) {
    const { kind, object } = each;
    if (isDryRun) print(`${titleOf(each)} would be deleted`);
    else if (await kube.delete(kind, refOf(object), { uid: object.metadata.uid }))
      print(`${titleOf(each)} deleted`);
  }
}

export function warnOtherOrigin(objects: ClusterObject[]): void {
  if (objects.length === 0) return;
  warn(
    `These objects are kept, because they were applied from another repository or folder with the same DeploymentConfig: ${objects.map(titleOf).join(", ")}. ` +
      "If that is another application, give it a new uid. If it is this application, delete the objects by name.",
  );
}

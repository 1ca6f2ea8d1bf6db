/** Deletes objects for `spec apply --delete` and `spec destroy`. */

import { pathOf, ignoreStatus, withQuery, type KubeClient } from "../../kube/client.ts";
import { refOf } from "../../kube/objects.ts";
import { print, remark } from "../output/terminal.ts";
import { titleOf } from "./model.ts";
import type { Found } from "./ownership.ts";

/** Deletes the objects in a server-side dry run. It throws if any of them may not be deleted. */
export async function rehearseRemoval(kube: KubeClient, doomed: Found[]): Promise<void> {
  for (const { kind, object } of doomed) {
    const target = withQuery(pathOf(kind, refOf(object)), { dryRun: "All" });
    await kube.json({ method: "DELETE", target }).catch(ignoreStatus(404));
  }
}

export async function removeAll(kube: KubeClient, doomed: Found[], isRehearsal: boolean): Promise<void> {
  for (const each of doomed) {
    const { kind, object } = each;
    if (isRehearsal) print(`${titleOf(each)} would be deleted`);
    else if (await kube.delete(kind, refOf(object), { uid: object.metadata.uid }))
      print(`${titleOf(each)} deleted`);
  }
}

export function spareCopies(doubtful: Found[]): void {
  if (doubtful.length === 0) return;
  remark(
    `These stay, because they came from another repository or folder with the same DeploymentConfig: ${doubtful.map(titleOf).join(", ")}. ` +
      "If that is another application, give it a uid of its own. If it is this one, delete them by name.",
  );
}

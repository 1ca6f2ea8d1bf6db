/** How the build manager treats the builders and the unfinished builds that it finds when it takes over from Fission. */

import type { Environment, Package } from "../../api/kinds.ts";
import { isFissionStatus } from "../../api/packages.ts";
import type { Stored } from "../../kube/objects.ts";

/** Returns whether Fission created this builder pod or Deployment for the current version of the Environment. */
export function isCurrentFissionBuilder(builder: Stored, env: Stored<Environment>): boolean {
  return builder.metadata.labels?.envResourceVersion === env.metadata.resourceVersion;
}

/** A failed build counts as unfinished, because Fission's buildermgr marks a build as failed when it is stopped. */
export function hasUnfinishedFissionBuild(pkg: Package): boolean {
  return isFissionStatus(pkg) && ["pending", "running", "failed"].includes(pkg.status?.buildstatus ?? "");
}

/** The groups `clad secret` and `clad configmap`, which have the same commands. */

import { SHARED_KINDS } from "../../../propagation/shared-kinds.ts";
import type { Group } from "../../framework/flags.ts";
import { accept } from "./accept.ts";
import { audit, explain, listLinks } from "./inspect.ts";
import { revoke } from "./revoke.ts";
import { share } from "./share.ts";

export const sharingCommands = SHARED_KINDS.map((kind): Group => ({
  names: [kind.command],
  summary: `copy ${kind.name}s between namespaces and keep them in sync, with the consent of both sides`,
  actions: [share, accept, revoke, listLinks, explain, audit].map((command) => command(kind)),
}));

/** The endpoints of the internal listener that tell other components how this router serves an alias. */

import type { IncomingMessage } from "node:http";
import { ALIAS_STATS_PATH } from "../../api/alias-targets.ts";
import { ALIAS_PATH } from "../../api/protocol.ts";
import type { MasterKeyring } from "../../auth/keyring.ts";
import { verifiedJson } from "../../auth/verify.ts";
import type { AliasTable } from "../balancer/alias-table.ts";

export function aliasEndpoints(
  aliases: Pick<AliasTable, "named">,
  keys: MasterKeyring | undefined,
): [path: string, handler: (request: IncomingMessage) => Promise<unknown>][] {
  const aliasIn = async (request: IncomingMessage) => {
    const { namespace, name } = await verifiedJson(request, keys?.("router-internal"));
    return aliases.named({ namespace: String(namespace), name: String(name) });
  };
  return [
    [ALIAS_PATH, async (request) => (await aliasIn(request))?.targets ?? {}],
    [
      ALIAS_STATS_PATH,
      async (request) => (await aliasIn(request))?.canaryStats ?? { weights: {}, counts: {} },
    ],
  ];
}

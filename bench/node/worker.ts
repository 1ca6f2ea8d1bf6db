/** Runs inside one entrant's namespaces: it starts the node, and then does as the arena asks. */
import { messageOf } from "../../src/base/errors.ts";
import { NODE_1 } from "../../test/e2e/node/config.ts";
import { startCluster } from "../../test/e2e/node/start.ts";
import { CONTESTS } from "../scenarios/all.ts";
import type { Entrant, Sample } from "./entrant.ts";
import type { Attempt } from "./scenario.ts";
import { Side } from "./platform.ts";

export type Order =
  | { step: "install"; entrant: Entrant }
  | { step: "prepare"; contest: string }
  | { step: "round"; previous: Sample[] }
  | { step: "finish" };

export type Reply = { samples: Sample[] } | { error: string };

const started = startCluster([NODE_1]);
let side: Side | undefined;
let attempt: Attempt | undefined;

async function carryOut(order: Order): Promise<Sample[] | undefined> {
  await started;
  if (order.step === "install") side = await Side.install(order.entrant);
  if (order.step === "prepare" && side) {
    await side.clear();
    attempt = await CONTESTS.get(order.contest)?.prepare(side);
  }
  if (order.step === "round") return attempt?.round(order.previous);
  return order.step === "finish" ? attempt?.finish?.() : undefined;
}

const reply = (message: Reply) => process.connected && process.send?.(message);

process.on("message", (order: Order) => {
  carryOut(order).then(
    (samples = []) => reply({ samples }),
    (error: unknown) => reply({ error: messageOf(error) }),
  );
});
process.on("disconnect", () => void started.then((stop) => stop()).finally(() => process.exit()));

/**
 * Runs inside one platform's Linux namespaces. It starts the node, and then handles the runner's requests.
 */

import { messageOf } from "../../src/base/errors.ts";
import { NODE_1 } from "../../test/e2e/node/config.ts";
import { startCluster } from "../../test/e2e/node/start.ts";
import { SCENARIOS } from "../scenarios/all.ts";
import type { PlatformConfig, Sample } from "./types.ts";
import type { ScenarioRun } from "./scenario.ts";
import { Platform } from "./platform.ts";

export type WorkerRequest =
  | { step: "install"; config: PlatformConfig }
  | { step: "prepare"; scenario: string }
  | { step: "round"; previous: Sample[] }
  | { step: "finish" };

export type WorkerResponse = { samples: Sample[] } | { error: string };

const started = startCluster([NODE_1]);
let platform: Platform | undefined;
let run: ScenarioRun | undefined;

async function handle(request: WorkerRequest): Promise<Sample[] | undefined> {
  await started;
  if (request.step === "install") platform = await Platform.install(request.config);
  if (request.step === "prepare" && platform) {
    await platform.clear();
    run = await SCENARIOS.get(request.scenario)?.prepare(platform);
  }
  if (request.step === "round") return run?.round(request.previous);
  return request.step === "finish" ? run?.finish?.() : undefined;
}

const respond = (message: WorkerResponse) => process.connected && process.send?.(message);

process.on("message", (request: WorkerRequest) => {
  handle(request).then(
    (samples = []) => respond({ samples }),
    (error: unknown) => respond({ error: messageOf(error) }),
  );
});
process.on("disconnect", () => void started.then((stop) => stop()).finally(() => process.exit()));

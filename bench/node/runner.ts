/**
 * Runs scenarios. Each platform gets its own node, so that they share no CRD, webhook or API server, and they
 * take turns.
 */

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { buildImage } from "../../scripts/image/images.ts";
import { isolated, nodePrograms, nodeVariables, writePauseImage } from "../../test/e2e/node/launch.ts";
import { writeTakeoverImages } from "../../test/e2e/takeover/images.ts";
import { FISSION } from "../../test/e2e/takeover/fission-install.ts";
import { shippedNode, shippedTini } from "../../test/support/tools.ts";
import type { Row } from "../report.ts";
import { rowsOf, type Scenario } from "./scenario.ts";
import type { PlatformConfig, Sample } from "./types.ts";
import type { WorkerRequest, WorkerResponse } from "./worker.ts";

class Worker {
  readonly #child: ChildProcess;
  readonly #ended: Promise<unknown>;
  readonly #name: string;

  constructor(name: string, env: NodeJS.ProcessEnv) {
    const [program = "", ...args] = isolated([process.execPath, "--import", "tsx", "bench/node/worker.ts"]);
    this.#name = name;
    this.#child = spawn(program, args, { stdio: ["ignore", 2, 2, "ipc"], env: { ...process.env, ...env } });
    this.#ended = once(this.#child, "exit");
  }

  async send(request: WorkerRequest): Promise<Sample[]> {
    this.#child.send(request);
    const ended = this.#ended.then(() => [{ error: "its node has stopped" }]);
    const [response] = (await Promise.race([once(this.#child, "message"), ended])) as [WorkerResponse];
    if ("error" in response) throw new Error(`${this.#name}: ${response.error}`);
    return response.samples;
  }

  async stop(): Promise<void> {
    if (this.#child.connected) this.#child.disconnect();
    await this.#ended;
  }
}

export class Runner {
  readonly #dir: string;
  readonly #workers = new Map<PlatformConfig, Worker>();
  #bin?: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  async run(name: string, scenario: Scenario): Promise<Row[]> {
    if (!FISSION.isReal) console.error("Skipped Fission, since FISSION_DIR is not set.");
    const samples: Sample[] = [];
    for (const group of scenario.groups) {
      const workers = await this.#useWorkers(
        group.filter(({ product }) => FISSION.isReal || product === "cladding"),
      );
      const sendToAll = async (request: WorkerRequest) =>
        (await Promise.all(workers.map((each) => each.send(request)))).flat();
      await sendToAll({ step: "prepare", scenario: name });
      let previous: Sample[] = [];
      for (let round = 0; round <= scenario.rounds && workers.length > 0; round++) {
        console.error(round ? `${name}: round ${round} of ${scenario.rounds}` : `${name}: warm-up round`);
        const latest = [];
        for (const worker of round % 2 ? workers : workers.toReversed())
          latest.push(...(await worker.send({ step: "round", previous })));
        if (round > 0) samples.push(...latest);
        previous = latest;
      }
      samples.push(...(await sendToAll({ step: "finish" })));
    }
    return rowsOf(samples, scenario.targets);
  }

  close(): Promise<unknown> {
    return this.#useWorkers([]);
  }

  /**
   * Starts workers for these platforms, and stops the others. A node is reused if the next scenario has the
   * same platform.
   */
  async #useWorkers(configs: PlatformConfig[]): Promise<Worker[]> {
    const unneeded = [...this.#workers].filter(([config]) => !configs.includes(config));
    for (const [config] of unneeded) this.#workers.delete(config);
    await Promise.all(unneeded.map(([, worker]) => worker.stop()));
    if (configs.length === 0) return [];
    const bin = (this.#bin ??= await this.#prepareMachine());
    const workers = [];
    for (const each of configs) workers.push(this.#workers.get(each) ?? (await this.#start(each, bin)));
    return workers;
  }

  async #start(config: PlatformConfig, bin: string): Promise<Worker> {
    console.error(`Starting a node for ${config.name}`);
    const dir = join(this.#dir, config.name.replace(/\W+/g, "-"));
    mkdirSync(dir, { recursive: true });
    const images = ["shared", config.product].map((name) => join(this.#dir, "images", name));
    const worker = new Worker(config.name, nodeVariables(dir, images, bin));
    this.#workers.set(config, worker);
    await worker.send({ step: "install", config });
    return worker;
  }

  async #prepareMachine(): Promise<string> {
    const bin = await nodePrograms();
    console.error("Building the images");
    const [images, node] = [join(this.#dir, "images"), await shippedNode()];
    for (const [name, folder] of [
      ["cladding", "cladding"],
      ["node-env", "shared"],
    ] as const)
      await buildImage(name, {
        tags: [`localhost/${name}:e2e`],
        node,
        tini: await shippedTini(),
        output: join(images, folder, `${name}.tar`),
      });
    await writePauseImage(join(images, "shared"));
    if (FISSION.isReal) await writeTakeoverImages(join(images, "fission"), node, false);
    return bin;
  }
}

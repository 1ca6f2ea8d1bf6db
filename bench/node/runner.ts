/** Starts the entrants' nodes, and has them take turns. Separate nodes share no CRD, webhook or API server. */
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
import { rowsOf, type Contest } from "./scenario.ts";
import type { Entrant, Sample } from "./entrant.ts";
import type { Order, Reply } from "./worker.ts";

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

  async ask(order: Order): Promise<Sample[]> {
    this.#child.send(order);
    const ended = this.#ended.then(() => [{ error: "its node has stopped" }]);
    const [reply] = (await Promise.race([once(this.#child, "message"), ended])) as [Reply];
    if ("error" in reply) throw new Error(`${this.#name}: ${reply.error}`);
    return reply.samples;
  }

  async stop(): Promise<void> {
    if (this.#child.connected) this.#child.disconnect();
    await this.#ended;
  }
}

export class Arena {
  readonly #dir: string;
  readonly #workers = new Map<Entrant, Worker>();
  #bin?: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  async hold(name: string, contest: Contest): Promise<Row[]> {
    if (!FISSION.isReal) console.error("Skipped Fission, since FISSION_DIR is not set.");
    const samples: Sample[] = [];
    for (const heat of contest.heats) {
      const workers = await this.#admit(
        heat.filter(({ platform }) => FISSION.isReal || platform === "cladding"),
      );
      const together = async (order: Order) =>
        (await Promise.all(workers.map((each) => each.ask(order)))).flat();
      await together({ step: "prepare", contest: name });
      let previous: Sample[] = [];
      for (let round = 0; round <= contest.rounds && workers.length > 0; round++) {
        console.error(round ? `${name}: round ${round} of ${contest.rounds}` : `${name}: a trial round`);
        const latest = [];
        for (const worker of round % 2 ? workers : workers.toReversed())
          latest.push(...(await worker.ask({ step: "round", previous })));
        if (round > 0) samples.push(...latest);
        previous = latest;
      }
      samples.push(...(await together({ step: "finish" })));
    }
    return rowsOf(samples, contest.targets);
  }

  close(): Promise<unknown> {
    return this.#admit([]);
  }

  /** A node stays up for the next contest, if that has the same entrant. */
  async #admit(entrants: Entrant[]): Promise<Worker[]> {
    const leaving = [...this.#workers].filter(([entrant]) => !entrants.includes(entrant));
    for (const [entrant] of leaving) this.#workers.delete(entrant);
    await Promise.all(leaving.map(([, worker]) => worker.stop()));
    if (entrants.length === 0) return [];
    const bin = (this.#bin ??= await this.#prepareMachine());
    const admitted = [];
    for (const each of entrants) admitted.push(this.#workers.get(each) ?? (await this.#start(each, bin)));
    return admitted;
  }

  async #start(entrant: Entrant, bin: string): Promise<Worker> {
    console.error(`Starting a node for ${entrant.name}`);
    const dir = join(this.#dir, entrant.name.replace(/\W+/g, "-"));
    mkdirSync(dir, { recursive: true });
    const images = ["shared", entrant.platform].map((name) => join(this.#dir, "images", name));
    const worker = new Worker(entrant.name, nodeVariables(dir, images, bin));
    this.#workers.set(entrant, worker);
    await worker.ask({ step: "install", entrant });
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

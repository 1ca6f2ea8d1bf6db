/** Allocates loopback ports to an embedded cluster and its pods. */

import { once } from "node:events";
import { connect, createServer, type Server } from "node:net";
import { isRecord, parseJson, sha256 } from "../base/data.ts";
import { UserError } from "../base/errors.ts";
import { MIB, readLimited } from "../base/streams.ts";
import { SECOND } from "../base/time.ts";
import { LOOPBACK } from "../kube/address-resolver.ts";

/** The first port of the first block. All blocks are below the kernel's ephemeral port range. */
const FIRST_BLOCK = 12_000;
const BLOCK_SIZE = 1000;
const BLOCKS = 20;

const FIXED = [
  "router",
  "apiServer",
  "etcd",
  "etcdPeer",
  "node",
  "routerInternal",
  "executor",
  "storage",
  "controller",
  "mcp",
  "store",
] as const;

export type FixedPorts = Record<(typeof FIXED)[number], number>;

/** Returns the fixed ports of the block that begins at `base`. */
export function fixedPortsOf(base: number): FixedPorts {
  return Object.fromEntries(FIXED.map((name, i) => [name, base + 1 + i])) as FixedPorts;
}

export const PODS_PER_NODE = 400;

/**
 * A range of ports. A cluster reserves it by listening on its first port, so that clusters never compete for
 * a port.
 */
export class PortBlock {
  readonly base: number;
  readonly fixed: FixedPorts;
  readonly #claim: Server;
  readonly #taken = new Set<number>();
  #cursor = 0;

  private constructor(base: number, claim: Server) {
    this.base = base;
    this.#claim = claim;
    this.fixed = fixedPortsOf(base);
    for (const port of [base, ...Object.values(this.fixed)]) this.#taken.add(port);
  }

  /**
   * Reserves a free block. It tries `preferred`, the block of the previous start, first so that URLs stay the
   * same. A client that connects to the block's first port receives `describe()` as JSON.
   */
  static async claim(dir: string, preferred: number | undefined, describe: () => object): Promise<PortBlock> {
    const first = parseInt(sha256(dir).slice(0, 6), 16);
    const bases = Array.from({ length: BLOCKS }, (_, i) => FIRST_BLOCK + ((first + i) % BLOCKS) * BLOCK_SIZE);

    for (const base of preferred ? [preferred, ...bases] : bases) {
      const claim = await tryListen(base);
      if (!claim) {
        if ((await queryBlockOwner(base))?.dir === dir)
          throw new UserError(`The cluster in ${dir} is already starting.`);
        continue;
      }
      claim.on("connection", (socket) => socket.on("error", () => undefined).end(JSON.stringify(describe())));
      const block = new PortBlock(base, claim);
      if ((await Promise.all(Object.values(block.fixed).map(isFree))).every(Boolean)) return block;
      block.close();
    }
    throw new UserError(
      `No block of ports from ${FIRST_BLOCK} up is free. Stop another cluster with "clad local down --dir DIR".`,
    );
  }

  /**
   * Returns a free port. Ports are used round-robin, because a router may still send requests to a recently
   * freed port.
   */
  async allocate(): Promise<number> {
    for (let tried = 0; tried < BLOCK_SIZE; tried++) {
      const port = this.base + (this.#cursor++ % BLOCK_SIZE);
      if (this.#taken.has(port)) continue;
      this.#taken.add(port);
      if (await isFree(port)) return port;
      this.#taken.delete(port);
    }
    throw new Error("the node has no free port left");
  }

  release(port: number): void {
    this.#taken.delete(port);
  }

  close(): void {
    this.#claim.close();
  }
}

/** Returns the description of the cluster that has reserved a block, if there is one. */
export async function queryBlockOwner(base: number): Promise<Record<string, unknown> | undefined> {
  const socket = connect(base, LOOPBACK).setTimeout(2 * SECOND, () => socket.destroy());
  const response = await readLimited(socket, MIB).then(parseJson, () => undefined);
  return isRecord(response) ? response : undefined;
}

export async function isFree(port: number): Promise<boolean> {
  const server = await tryListen(port);
  if (server) await new Promise((resolve) => server.close(resolve));
  return server !== undefined;
}

async function tryListen(port: number): Promise<Server | undefined> {
  const server = createServer().listen(port, LOOPBACK);
  return once(server, "listening").then(
    () => server,
    () => undefined,
  );
}

/** Keeps a container's log in memory. */

import { StringDecoder } from "node:string_decoder";
import { KIB, MIB } from "../../base/streams.ts";

export interface LogLine {
  time: Date;
  /** Makes each line's timestamp later than the last, as a kubelet's are. */
  nanoseconds: number;
  text: string;
}

const MAX_LOG_BYTES = 2 * MIB;
const MAX_LINE_LENGTH = 64 * KIB;

/** The most recent output of one run of a container. */
export class ContainerLog {
  #lines: LogLine[] = [];
  #size = 0;
  #unfinished = "";
  #ended = false;
  readonly #decoder = new StringDecoder();
  readonly #followers = new Set<(line: LogLine | undefined) => void>();

  get lines(): readonly LogLine[] {
    return this.#lines;
  }

  write(chunk: Buffer): void {
    const parts = (this.#unfinished + this.#decoder.write(chunk)).split("\n");
    this.#unfinished = (parts.at(-1) ?? "").length > MAX_LINE_LENGTH ? "" : (parts.pop() ?? "");
    for (const text of parts) this.#add(text);
  }

  end(): void {
    if (this.#unfinished) this.#add(this.#unfinished);
    this.#ended = true;
    for (const follower of this.#followers) follower(undefined);
  }

  /**
   * Calls `follower` with each new line, and with `undefined` when the container exits. Returns a function to
   * stop.
   */
  follow(follower: (line: LogLine | undefined) => void): () => void {
    if (this.#ended) follower(undefined);
    else this.#followers.add(follower);
    return () => this.#followers.delete(follower);
  }

  #add(text: string): void {
    const last = this.#lines.at(-1);
    const isLater = !last || Date.now() > last.time.getTime();
    const line = isLater
      ? { time: new Date(), nanoseconds: 0, text }
      : { time: last.time, nanoseconds: last.nanoseconds + 1, text };
    this.#lines.push(line);
    this.#size += estimatedSize(line);
    if (this.#size > MAX_LOG_BYTES) {
      this.#lines = this.#lines.slice(Math.floor(this.#lines.length / 2));
      this.#size = this.#lines.reduce((sum, each) => sum + estimatedSize(each), 0);
    }
    for (const follower of this.#followers) follower(line);
  }
}

/** Estimates a line's size in memory. The fixed overhead makes empty lines count too. */
function estimatedSize({ text }: LogLine): number {
  return text.length + 100;
}

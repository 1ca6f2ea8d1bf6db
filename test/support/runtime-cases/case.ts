import type { Code } from "../runtime-servers.ts";

/** What a function comes to. Text may be a pattern, and what is left out is not compared. */
export type Outcome =
  | { refused: string | RegExp }
  | { buildFails: string | RegExp }
  | { status?: number; text?: string | RegExp; headers?: Record<string, string | null>; log?: RegExp }
  /** None in time, or one that is cut off. */
  | { noAnswer: true };

export interface Case {
  title: string;
  code: Code;
  entryPoint?: string;
  /** The code is a source, for the builder's default command. */
  isBuilt?: true;
  /** Of the runtime and of the builder. */
  env?: Record<string, string>;
  request?: RequestInit & { path?: string };
  /** How many calls are made at once. Each must have the outcome. */
  atOnce?: number;
  /** A string is the text of a 200. */
  gives: Outcome | string;
  /** Only where we differ on purpose, which docs/guides/authors/runtimes.md then says too. */
  onFission?: Outcome | string;
  /** On Fission it counts on the `sh` of the image, which is BusyBox's. */
  needsBusyBox?: true;
}

export const post = (type: string, body: string): RequestInit => ({
  method: "POST",
  headers: { "content-type": type },
  body,
});

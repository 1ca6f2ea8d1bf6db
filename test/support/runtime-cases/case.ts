/** Defines the cases that compare Cladding's runtimes with Fission's. */

import type { Code } from "../runtime-servers.ts";

/** The expected result of a function. Text may be a pattern, and omitted fields are not compared. */
export type CaseOutcome =
  | { refused: string | RegExp }
  | { buildFails: string | RegExp }
  | { status?: number; text?: string | RegExp; headers?: Record<string, string | null>; log?: RegExp }
  /** The response timed out or was cut off. */
  | { noAnswer: true };

export interface Case {
  title: string;
  code: Code;
  entryPoint?: string;
  /** The code is a source archive, which the builder's default command builds. */
  isBuilt?: true;
  /** Environment variables for the runtime and the builder. */
  env?: Record<string, string>;
  request?: RequestInit & { path?: string };
  /** The number of concurrent requests. Each must have the expected outcome. */
  atOnce?: number;
  /** The expected outcome. A string is the body of a 200 response. */
  gives: CaseOutcome | string;
  /**
   * The outcome on Fission, if Cladding differs on purpose. docs/guides/authors/runtimes.md lists these
   * cases.
   */
  onFission?: CaseOutcome | string;
  /** Only a built-in runtime gives the outcome. In place of Fission's image, the runtime sends a 500 that says so. */
  needsBuiltIn?: boolean;
  /** On Fission, the case relies on the image's `sh`, which is BusyBox. */
  needsBusyBox?: true;
}

export const post = (type: string, body: string): RequestInit => ({
  method: "POST",
  headers: { "content-type": type },
  body,
});

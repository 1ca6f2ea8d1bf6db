/**
 * Extracts one build's output from the log of a builder container, which holds the output of all its builds.
 */

import { logPrefix } from "../api/builder-protocol.ts";

/**
 * Matches the log entries of a stock builder's server. One of them lists the environment variables, including
 * the key.
 */
const SERVER_ENTRY =
  /builder received|(build|clean) request complete|building source package|rejecting (build|clean) request/;
const [START, END] = [/^=+ START =+$/, /^=+ END =+$/];

const SHARED_NOTICE =
  "(Another build shares this builder. The rest of the output appears when this build ends.)";

/**
 * Returns a filter that must be called with every line from the start of the log. The filter returns the text
 * to show.
 *
 * Cladding's builder agent prefixes each line with the name of its build. A stock builder only logs when
 * builds start and end, so its lines can be attributed only while no other build has been running. Its log
 * entries and the command's output arrive through two pipes in no fixed order, so requests and commands are
 * counted separately.
 */
export function buildLogFilter(source: string): (line: string) => string | undefined {
  const prefix = logPrefix(source);
  let [requests, commands] = [0, 0];
  let state: "waiting" | "received" | "running" | "over" = "waiting";
  const stopFiltering = () => {
    state = "over";
    return SHARED_NOTICE;
  };

  const onEntry = (line: string) => {
    if (line.includes("build request complete")) requests = Math.max(requests - 1, 0);
    if (!line.includes("builder received request")) return undefined;
    requests++;
    if (state !== "waiting") return state === "over" ? undefined : stopFiltering();
    if (!line.includes(source)) return undefined;
    state = "received";
    return requests > 1 || commands > 0 ? stopFiltering() : undefined;
  };

  return (line) => {
    if (line.startsWith(prefix)) return line.slice(prefix.length);
    if (SERVER_ENTRY.test(line)) return onEntry(line);
    if (START.test(line)) {
      commands++;
      if (state === "running") return stopFiltering();
      if (state === "received") state = "running";
    } else if (END.test(line)) {
      commands = Math.max(commands - 1, 0);
      if (state === "running") state = "over";
    } else if (state === "running") return line;
    return undefined;
  };
}

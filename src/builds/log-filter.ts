/** Picks one build's output from the log of a builder container, which holds that of all its builds. */
import { logPrefix } from "../api/builder-protocol.ts";

/** A stock builder's own entries. One of them lists its variables, its key included. */
const SERVER_ENTRY =
  /builder received|(build|clean) request complete|building source package|rejecting (build|clean) request/;
const [START, END] = [/^=+ START =+$/, /^=+ END =+$/];

const SHARED_NOTICE = "(Another build shares this builder. The rest of the output comes when this one ends.)";

/**
 * The result is to be given every line from the log's start, and gives back those to show.
 *
 * Our agent marks each line with its build. A stock builder only says when builds come and go, so there a line is
 * known to be ours for just as long as no other build has been under way. Its entries and the output come through
 * two pipes, in no fixed order, so each of them is counted by itself.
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

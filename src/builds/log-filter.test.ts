import { expect, test } from "vitest";
import { buildLogFilter } from "./log-filter.ts";

const entry = (msg: string, fields = {}) =>
  JSON.stringify({ level: "info", logger: "builder", msg, ...fields });
const received = (name: string) => entry("builder received request", { srcPkgFilename: name });
const VARIABLES = entry("building source package", { env: ["FISSION_BUILDER_KEY=secret"] });
const COMPLETE = entry("build request complete");
const [START, END] = ["========= START =========", "========= END ==========="];
const SHARED = expect.stringContaining("Another build shares") as string;

test.each<[string, string[], string[]]>([
  [
    "the lines of Cladding's agent are selected by their prefix",
    ["[mine] a", "[other] b", "[other] [mine] c", "[mine] "],
    ["a", ""],
  ],
  [
    "a stock builder's earlier and later builds are left out",
    [
      received("other"),
      START,
      "x",
      END,
      COMPLETE,
      received("mine"),
      START,
      "a",
      END,
      received("next"),
      START,
      "y",
    ],
    ["a"],
  ],
  [
    "a stock builder's variables are not shown, even if they come late",
    [received("mine"), START, VARIABLES, "a"],
    ["a"],
  ],
  [
    "a build that began earlier hides everything",
    [received("other"), START, received("mine"), "x", START, "y"],
    [SHARED],
  ],
  [
    "an earlier build that has printed nothing hides everything",
    [received("other"), received("mine"), START, "x"],
    [SHARED],
  ],
  [
    "an earlier build whose output is delayed hides everything",
    [received("other"), START, COMPLETE, received("mine"), "x", END],
    [SHARED],
  ],
  [
    "a build that joins hides the rest",
    [received("mine"), START, "a", received("other"), "x"],
    ["a", SHARED],
  ],
  [
    "a build that joins hides the rest, even if its log entry is delayed",
    [received("mine"), START, "a", START, "x", received("other")],
    ["a", SHARED],
  ],
  ["a log of an unknown form shows nothing", ["mine", "x"], []],
])("%s", (_, log, shown) => {
  const filter = buildLogFilter("mine");
  expect(log.flatMap((line) => filter(line) ?? [])).toEqual(shown);
});

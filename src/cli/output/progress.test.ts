import { expect, test } from "vitest";
import { MIB } from "../../base/streams.ts";
import { terminalProgress } from "./progress.ts";

function download(isTTY: boolean): string {
  let output = "";
  const progress = terminalProgress({ isTTY, write: (text) => (output += text) });
  for (let received = 1; received <= 80; received++) progress.bytes(received * MIB, 80 * MIB);
  return output;
}

test("a terminal gets one line, redrawn", () => {
  expect(download(true).split("\n")).toEqual([
    expect.stringMatching(/\(50%\)\r.*80 MiB of 80 MiB \(100%\)$/s),
    "",
  ]);
});

test("a log gets a line for each quarter", () => {
  expect(download(false).match(/\d+%(?=\)\n)/g)).toEqual(["1%", "25%", "50%", "75%", "100%"]);
});

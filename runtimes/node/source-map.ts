/**
 * Makes stack traces point to the source lines of a bundle that has an inline source map. A map is read when a
 * stack trace first needs it. Node's own support would read the map of every module while the function loads.
 */

import { readFileSync } from "node:fs";
import { SourceMap, type SourceMapPayload } from "node:module";
import { fileURLToPath } from "node:url";

/** Matches `FILE:LINE:COLUMN` at the end of a stack frame. */
const FRAME = /^( +at (?:.*? \(|async )?)((?:file:\/\/)?\/.+):(\d+:\d+)(?=\)?$)/gm;

const INLINE_MAP = /^\/\/# sourceMappingURL=data:application\/json[^,]*;base64,(\S+)/;

/** The map of each file that has appeared in a stack trace, or `undefined` if the file has none. */
const maps = new Map<string, SourceMap | undefined>();

export function mapStackTraces(): void {
  const format = Error.prepareStackTrace.bind(Error);
  Error.prepareStackTrace = (error, frames) => {
    // Only the frames decide which files are read, because the error's message may contain a caller's text.
    const files = new Set(frames.map((frame) => frame.getFileName()));
    return String(format(error, frames)).replace(
      FRAME,
      (frame, start: string, file: string, position: string) => {
        const location = files.has(file) && sourceLocation(file, position);
        return location ? start + location : frame;
      },
    );
  };
}

function sourceLocation(file: string, position: string): string | undefined {
  const [line = 0, column = 0] = position.split(":").map((each) => Number(each) - 1);
  const entry = mapOf(file)?.findEntry(line, column);
  // For a line that has no mapping, `findEntry` returns the last entry of an earlier line.
  if (!entry || !("originalSource" in entry) || entry.generatedLine !== line) return undefined;
  return (
    entry.originalSource && `${entry.originalSource}:${entry.originalLine + 1}:${entry.originalColumn + 1}`
  );
}

function mapOf(file: string): SourceMap | undefined {
  if (file === import.meta.url || file.includes("/node_modules/")) return undefined;
  if (!maps.has(file)) maps.set(file, readInlineMap(file));
  return maps.get(file);
}

function readInlineMap(file: string): SourceMap | undefined {
  try {
    const code = readFileSync(file.startsWith("file:") ? fileURLToPath(file) : file, "latin1");
    const [, base64] = INLINE_MAP.exec(code.slice(code.lastIndexOf("//# sourceMappingURL="))) ?? [];
    if (!base64) return undefined;
    const payload = JSON.parse(Buffer.from(base64, "base64").toString()) as SourceMapPayload;
    return new SourceMap({ ...payload, sourcesContent: [] });
  } catch {
    // The file has been removed, or its map is damaged. The stack trace is still useful without the map.
    return undefined;
  }
}

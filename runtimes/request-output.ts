/**
 * Adds the request id to each line that a request prints. Output is handled as Latin-1 text, which keeps every
 * byte, even if a write ends inside a character.
 */

import { withRequestId } from "../src/api/request-log.ts";

type StreamName = "stdout" | "stderr";
type Callback = (error?: Error | null) => void;

const STREAMS = ["stdout", "stderr"] as const;

/** A line that has reached this length is written without waiting for its end. */
const MAX_PARTIAL_LINE_BYTES = 64 * 1024;

const originalWrite = {
  stdout: process.stdout.write.bind(process.stdout),
  stderr: process.stderr.write.bind(process.stderr),
};

/** Whether output that belongs to no request has left a line unfinished. */
const isLineOpen = { stdout: false, stderr: false };

const logsWithPartialLine = new Set<RequestLog>();

/** A write costs about as much as a fast request, so the summaries of requests that end in quick succession share one. */
const SUMMARY_DELAY_MS = 20;
const summaries = { unwritten: "", timer: undefined as NodeJS.Timeout | undefined };

function addSummary(line: string): void {
  summaries.unwritten += `${line}\n`;
  if (summaries.timer) return;
  writeSummaries();
  summaries.timer = setInterval(() => {
    if (summaries.unwritten) return writeSummaries();
    clearInterval(summaries.timer);
    summaries.timer = undefined;
  }, SUMMARY_DELAY_MS).unref();
}

function writeSummaries(): void {
  if (summaries.unwritten) writeWholeLines("stdout", summaries.unwritten);
  summaries.unwritten = "";
}

function writeWholeLines(stream: StreamName, text: string): void {
  originalWrite[stream](isLineOpen[stream] ? `\n${text}` : text, "latin1");
  isLineOpen[stream] = false;
}

/** The output of one request. It writes only whole lines, so that concurrent requests never share a line. */
export class RequestLog {
  readonly #id: string;
  readonly #partialLine = { stdout: "", stderr: "" };
  #hasEnded = false;

  constructor(id: string) {
    this.#id = id;
  }

  write(stream: StreamName, bytes: Buffer): void {
    const lines = (this.#partialLine[stream] + bytes.toString("latin1")).split("\n");
    const partial = lines.pop() ?? "";
    this.#partialLine[stream] = partial;
    this.#writeLines(stream, lines);
    if (!partial) return;
    if (this.#hasEnded || partial.length >= MAX_PARTIAL_LINE_BYTES) this.flush();
    else logsWithPartialLine.add(this);
  }

  /** Writes the lines that have no line break yet. */
  flush(): void {
    logsWithPartialLine.delete(this);
    for (const stream of STREAMS) {
      if (this.#partialLine[stream]) this.#writeLines(stream, [this.#partialLine[stream]]);
      this.#partialLine[stream] = "";
    }
  }

  end(summary: string): void {
    this.#hasEnded = true;
    this.flush();
    addSummary(withRequestId(summary, this.#id));
  }

  #writeLines(stream: StreamName, lines: string[]): void {
    if (lines.length === 0) return;
    writeSummaries();
    writeWholeLines(stream, lines.map((line) => `${withRequestId(line, this.#id)}\n`).join(""));
  }
}

/**
 * Sends what the process writes to the log that `currentLog` returns. pino notices the replaced `write`, and
 * then uses it instead of the file descriptor.
 */
export function captureOutput(currentLog: () => RequestLog | undefined): void {
  for (const name of STREAMS) {
    const stream: NodeJS.WriteStream & { _handle?: { setBlocking?(value: boolean): void } } = process[name];
    // Node.js queues the writes to a full pipe in memory, and drops them at exit.
    stream._handle?.setBlocking?.(true);
    stream.write = (chunk: string | Uint8Array, second?: BufferEncoding | Callback, third?: Callback) => {
      const [encoding, callback] = typeof second === "function" ? [undefined, second] : [second, third];
      const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : Buffer.from(chunk);
      const log = currentLog();
      if (log) log.write(name, bytes);
      else if (bytes.length > 0) {
        writeSummaries();
        originalWrite[name](bytes);
        isLineOpen[name] = bytes.at(-1) !== "\n".charCodeAt(0);
      }
      if (callback) process.nextTick(callback, null);
      return true;
    };
  }
  process.on("exit", () => {
    writeSummaries();
    logsWithPartialLine.forEach((log) => log.flush());
  });
}

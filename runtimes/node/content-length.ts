/**
 * Checks the Content-Length that a Fetch handler has set. Downloads and range responses need the header, but a
 * handler may also copy it from a response whose body it has changed.
 */

/** This much of a body is read before the response begins, so that a wrong length can still be corrected. */
const READ_AHEAD_BYTES = 256 * 1024;

/**
 * Returns a response with the handler's `length`, unless the start of the body shows that it is wrong. If only
 * the rest of the body shows that, the stream fails, so that the caller cannot take a part for the whole.
 */
export async function withCheckedLength(
  body: ReadableStream<Uint8Array>,
  { status, headers, length }: { status: number; headers: Headers; length: number },
  signal: AbortSignal,
): Promise<Response> {
  const reader = body.getReader();
  const cancel = () => reader.cancel().catch(() => undefined);
  const unsent: Uint8Array[] = [];
  let size = 0;

  /** Reads at least once, and returns whether the body has ended. It never stops at exactly `length` bytes. */
  async function read(untilSize = 0): Promise<boolean> {
    do {
      const { done, value } = await reader.read();
      if (done) return true;
      size += Buffer.byteLength(value);
      unsent.push(typeof value === "string" ? Buffer.from(value) : value);
    } while (size < untilSize || size === length);
    return false;
  }

  if (signal.aborted) void cancel();
  signal.addEventListener("abort", () => void cancel());
  // A body that was given as a string or as bytes is one chunk of any size, so the second read finds its end.
  if ((await read()) || (await read(READ_AHEAD_BYTES)))
    return new Response(Buffer.concat(unsent), { status, headers });

  const keepsLength = Number.isSafeInteger(length) && size < length;
  if (keepsLength) headers.set("content-length", String(length));
  const rest = new ReadableStream<Uint8Array>({
    cancel,
    async pull(stream) {
      const hasEnded = unsent.length === 0 && (await read());
      if (keepsLength && !signal.aborted && (hasEnded ? size !== length : size > length)) {
        void cancel();
        throw new Error(
          `The response's body does not have the ${length} bytes that its Content-Length says. Correct or remove that header.`,
        );
      }
      for (const chunk of unsent.splice(0)) stream.enqueue(chunk);
      if (hasEnded) stream.close();
    },
  });
  return new Response(rest, { status, headers });
}

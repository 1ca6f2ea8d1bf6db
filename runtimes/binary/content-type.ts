/**
 * Detects the content type of a program's output, as in the MIME Sniffing standard. A program cannot set
 * headers.
 */

import { isUtf8 } from "node:buffer";

const TYPES: [RegExp, string][] = [
  [
    /^\s*<(!doctype html|html|head|body|script|style|title|iframe|h1|div|font|table|a|b|br|p|!--)[\s>]/i,
    "text/html; charset=utf-8",
  ],
  [/^\s*<\?xml/, "text/xml; charset=utf-8"],
  [/^%PDF-/, "application/pdf"],
  [/^GIF8[79]a/, "image/gif"],
  [/^\x89PNG\r\n/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^RIFF.{4}WEBPVP/s, "image/webp"],
  [/^RIFF.{4}WAVE/s, "audio/wave"],
];

export function contentTypeOf(output: Buffer): string {
  const start = output.toString("latin1", 0, 512);
  const known = TYPES.find(([pattern]) => pattern.test(start))?.[1];
  if (known) return known;
  // Check only whole lines, so that no multi-byte character is split.
  const sample = output.subarray(0, output.lastIndexOf("\n") + 1 || undefined);
  return sample.includes(0) || !isUtf8(sample) ? "application/octet-stream" : "text/plain; charset=utf-8";
}

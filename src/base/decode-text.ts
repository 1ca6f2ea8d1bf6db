/** Turns the bytes of a user's text file into a string. */

/** Decodes UTF-8, or UTF-16 if the file starts with its byte order mark. Windows PowerShell's `>` writes UTF-16. */
export function decodeText(bytes: Buffer): string {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  return new TextDecoder(encoding).decode(bytes);
}

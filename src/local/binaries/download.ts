/** Downloads a release file and verifies its checksum. */

import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rm } from "node:fs/promises";
import { basename } from "node:path";
import { pipeline } from "node:stream/promises";
import { EnvHttpProxyAgent, interceptors, request, type Dispatcher } from "undici";
import { messageOf } from "../../base/errors.ts";
import { tapped } from "../../base/streams.ts";
import { backoff, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { Progress } from "../progress.ts";

export interface Release {
  url: string;
  /** The URL of the file's SHA-256, either alone or in a list in the format of `sha256sum`. */
  checksumUrl: string;
}

const ATTEMPTS = 3;

/** An error that a retry would not fix. */
class PermanentError extends Error {}

/** Saves a release to `path`. If it throws, there is nothing at `path`. */
export async function download(
  release: Release,
  path: string,
  progress: Progress,
  signal: AbortSignal,
): Promise<void> {
  const agent = new EnvHttpProxyAgent({ headersTimeout: 30 * SECOND, bodyTimeout: 30 * SECOND });
  const dispatcher = agent.compose(interceptors.redirect({ maxRedirections: 5 }));
  const get = async (url: string) => {
    const response = await request(url, { dispatcher, signal });
    if (response.statusCode === 200) return response;
    await response.body.dump();
    throw new (response.statusCode < 500 ? PermanentError : Error)(`${url} answered ${response.statusCode}`);
  };

  try {
    for (let attempt = 1; ; attempt++) {
      try {
        const expected = checksumFor(
          basename(release.url),
          await (await get(release.checksumUrl)).body.text(),
        );
        const actual = await save(await get(release.url), path, progress);
        if (actual === expected) return;
        throw new Error(`its SHA-256 is ${actual}, but ${expected} was published`);
      } catch (error) {
        await rm(path, { force: true });
        if (signal.aborted || error instanceof PermanentError || attempt === ATTEMPTS) throw error;
        progress.step(`Trying again, because ${messageOf(error)}`);
        await sleepOrAbort(backoff(attempt, 250, SECOND), signal);
      }
    }
  } finally {
    await agent.destroy();
  }
}

async function save(
  { body, headers }: Dispatcher.ResponseData,
  path: string,
  progress: Progress,
): Promise<string> {
  const hash = createHash("sha256");
  const total = Number(headers["content-length"]) || 0;
  let received = 0;
  const observe = (chunk: Buffer) => {
    hash.update(chunk);
    progress.bytes((received += chunk.length), total);
  };
  const file = createWriteStream(path, { mode: 0o755 });
  const closed = new Promise<void>((resolve) => file.once("close", resolve));
  await pipeline(tapped(body, observe), file).finally(() => closed);
  return hash.digest("hex");
}

function checksumFor(file: string, published: string): string {
  for (const line of published.split("\n")) {
    const [, sum, name] = /^([0-9a-f]{64})(?:\s+\*?(\S+))?$/.exec(line.trim()) ?? [];
    if (sum && (!name || basename(name) === file)) return sum;
  }
  throw new PermanentError(`no checksum is published for ${file}`);
}

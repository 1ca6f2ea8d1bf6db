/** Provides the Python interpreter for the embedded cluster's Python runtime. */

import { mkdir, mkdtemp, readFile, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { hashObject } from "../../base/data.ts";
import { MINUTE, withDeadline } from "../../base/time.ts";
import { lastLines, run } from "../child-process.ts";
import { isExecutable, onPath, packaged } from "../paths.ts";
import type { Progress } from "../progress.ts";

export const REQUIREMENTS = "runtimes/python/requirements.txt";

const VERSION_SCRIPT =
  "import sys; assert sys.version_info >= (3, 9); print(sys.executable); print(sys.version)";

/** A private virtual environment with the libraries of the runtime, which is created on first use. */
export class Python {
  readonly #cache: string;
  readonly #progress: Progress;
  readonly #signal: AbortSignal;
  readonly #requirements: string;
  #interpreter?: Promise<string>;

  constructor(cache: string, progress: Progress, signal: AbortSignal, requirements = packaged(REQUIREMENTS)) {
    this.#requirements = requirements;
    this.#cache = cache;
    this.#progress = progress;
    this.#signal = signal;
  }

  /** Returns the path of the virtual environment's `python`. After a failure, the next call tries again. */
  interpreter(): Promise<string> {
    return (this.#interpreter ??= this.#prepare().catch((error: unknown) => {
      this.#interpreter = undefined;
      throw error;
    }));
  }

  /** Returns the system's Python, or throws an error that says how to install it. */
  async system(): Promise<{ path: string; version: string }> {
    for (const candidate of await onPath("python3")) {
      const { ok, output } = await run([candidate, "-c", VERSION_SCRIPT], this.#signal);
      const [path = candidate, version = ""] = output.split("\n");
      if (ok) return { path, version };
    }
    throw new Error(
      "There is no python3 of version 3.9 or later on PATH. Install one, and start the cluster again.",
    );
  }

  async #prepare(): Promise<string> {
    const system = await this.system();
    const requirements = this.#requirements;
    const venv = join(this.#cache, `python-${hashObject([system, await readFile(requirements, "utf8")])}`);
    const python = (dir: string) => join(dir, "bin", "python");
    if (await isExecutable(python(venv))) return python(venv);

    this.#progress.step("Installing Flask and uvicorn into a private virtual environment (first use only)");
    await mkdir(this.#cache, { recursive: true });
    const staged = await mkdtemp(`${venv}-`);
    try {
      await this.#runOrThrow(
        [system.path, "-m", "venv", staged],
        "Python's venv module does not work (on Debian, install python3-venv)",
      );
      await this.#runOrThrow(
        [python(staged), "-m", "pip", "install", "--quiet", "-r", requirements],
        "pip could not install Flask and uvicorn",
      );
      // The rename fails if another cluster created the same environment first.
      await rename(staged, venv).catch(() => undefined);
      return python(venv);
    } finally {
      await rm(staged, { recursive: true, force: true });
    }
  }

  async #runOrThrow(command: string[], failure: string): Promise<void> {
    const { ok, output } = await withDeadline(5 * MINUTE, this.#signal, (signal) => run(command, signal));
    if (!ok) throw new Error(`${failure}: ${lastLines(output, 1)}`);
  }
}

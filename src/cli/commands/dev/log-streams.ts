/** Prints the logs of a changing set of functions. */

import { linkedAbortController } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { follow, type LogEntry } from "../../client/logs.ts";
import { formatError } from "../../framework/format-error.ts";
import { print, warnOnce } from "../../output/terminal.ts";

export class LogStreams {
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  readonly #streams = new Map<string, AbortController>();

  constructor(kube: KubeClient, signal: AbortSignal) {
    this.#kube = kube;
    this.#signal = signal;
  }

  /** Follows these functions from now on, and no others. */
  follow(functions: Ref[]): void {
    const wanted = new Map(functions.map((fn) => [keyOf(fn), fn]));
    for (const [key, stream] of this.#streams) {
      if (wanted.delete(key)) continue;
      stream.abort();
      this.#streams.delete(key);
    }
    for (const [key, fn] of wanted) {
      const stream = linkedAbortController(this.#signal);
      this.#streams.set(key, stream);
      this.#print(fn, stream.signal).catch((error: unknown) => {
        // The next deploy tries again.
        this.#streams.delete(key);
        warnOnce(`Cannot read the log of ${fn.name}. ${formatError(error)}`);
      });
    }
  }

  async #print({ namespace, name }: Ref, signal: AbortSignal): Promise<void> {
    const namespaces = await podNamespaces({ kube: this.#kube, namespace });
    const show = ({ text }: LogEntry) => print(`${name} | ${text}`);
    await follow(this.#kube, { namespaces, name, tailLines: 0 }, show, signal);
  }
}

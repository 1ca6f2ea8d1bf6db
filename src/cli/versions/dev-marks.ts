/** Marks the functions of `clad dev` or `spec apply --watch`, so that their versions do not push releases out of retention. */

import { MINUTE } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { setDevMark } from "./deploy.ts";

/** A mark expires, and most saves must not pay for renewing it. */
const RENEW_AFTER_MS = MINUTE;

export class DevMarks {
  readonly #kube: KubeClient;
  readonly #marked = new Map<string, { fn: Ref; at: number }>();

  constructor(kube: KubeClient) {
    this.#kube = kube;
  }

  /** Marks the functions that exist. The first version of a new function is therefore a release. */
  async renew(functions: Ref[]): Promise<void> {
    const now = Date.now();
    const due = functions.filter((fn) => now - (this.#marked.get(keyOf(fn))?.at ?? 0) > RENEW_AFTER_MS);
    const mark = async (fn: Ref) => {
      if (await setDevMark(this.#kube, fn, true)) this.#marked.set(keyOf(fn), { fn, at: now });
    };
    await Promise.all(due.map(mark));
  }

  /** Removes the marks. An error is ignored, because a mark also expires. */
  async removeAll(): Promise<void> {
    await Promise.allSettled([...this.#marked.values()].map(({ fn }) => setDevMark(this.#kube, fn, false)));
  }
}

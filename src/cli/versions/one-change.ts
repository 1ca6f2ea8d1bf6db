/**
 * Makes several writes count as one change of a Function. While the annotation `updating-since` is set, the
 * executor keeps serving the earlier code, and neither starts nor publishes the half-changed state.
 */

import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { UserError } from "../../base/errors.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";

/** The executor ignores an old annotation, because its client may have died. A build can take much longer. */
const RENEW_EVERY_MS = 10 * SECOND;

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export interface Change {
  /** Aborts on Ctrl-C. It must end a wait, and never a write, so that the change is not left half done. */
  signal: AbortSignal;
  /** Sets the annotation. Call it before the first write that concerns the Function. */
  begin(fn: Ref): Promise<Stored<Fn>>;
  /** Removes the annotation from an object that is about to be written as the Function's last write. */
  end(fn: Fn): void;
}

/** Runs `write`, and removes every annotation that remains if it fails or is interrupted. */
export async function asOneChange<T>(
  kube: KubeClient,
  parent: AbortSignal | undefined,
  write: (change: Change) => Promise<T>,
): Promise<T> {
  const begun = new Map<string, Ref>();
  const ended = new Set<string>();
  const annotate = (ref: Ref, value: string | null) =>
    kube.patch(Functions, ref, { metadata: { annotations: { [Annotation.updatingSince]: value } } });
  const annotateAll = (refs: Ref[], value: string | null) =>
    Promise.allSettled(refs.map((ref) => annotate(ref, value)));
  const open = () => [...begun].flatMap(([key, ref]) => (ended.has(key) ? [] : ref));

  const stopped = linkedAbortController(parent);
  const interrupt = () => {
    if (begun.size === 0 || stopped.signal.aborted) process.exit(130);
    stopped.abort(new UserError("Interrupted. The change is saved, but clad has not waited for its result."));
  };
  // A caller with a signal of its own already handles Ctrl-C.
  if (!parent) for (const name of SIGNALS) process.on(name, interrupt);

  const done = new AbortController();
  /** The Functions whose annotation a renewal may have written after their last write. */
  const renewed = new Map<string, Ref>();
  const renewing = (async () => {
    for (await sleepOrAbort(RENEW_EVERY_MS, done.signal); !done.signal.aborted;) {
      for (const ref of open()) renewed.set(keyOf(ref), ref);
      await annotateAll(open(), new Date().toISOString());
      await sleepOrAbort(RENEW_EVERY_MS, done.signal);
    }
  })();

  try {
    const result = await write({
      signal: stopped.signal,
      begin(ref) {
        begun.set(keyOf(ref), ref);
        return annotate(ref, new Date().toISOString());
      },
      end(fn) {
        if (!begun.has(keyOf(refOf(fn)))) return;
        ended.add(keyOf(refOf(fn)));
        delete fn.metadata?.annotations?.[Annotation.updatingSince];
      },
    });
    stopped.signal.throwIfAborted();
    return result;
  } catch (error) {
    ended.clear();
    throw error;
  } finally {
    done.abort();
    await renewing;
    await annotateAll([...new Set([...open(), ...renewed.values()])], null);
    stopped.abort();
    for (const name of SIGNALS) process.off(name, interrupt);
  }
}

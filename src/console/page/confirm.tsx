/** Asks before a change, makes it, and shows the result. */

import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "./api.ts";
import { Message } from "./message.tsx";

export interface Change {
  question: string;
  effect: string;
  /** The text of the button that makes the change. */
  verb: string;
  make: () => Promise<string[]>;
}

export function Confirm({ change, onClose }: { change: Change; onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [{ isBusy, output, error }, setProgress] = useState<{
    isBusy?: true;
    output?: string[];
    error?: string;
  }>({});
  useEffect(() => dialog.current?.showModal(), []);
  const make = async () => {
    setProgress({ isBusy: true });
    setProgress(
      await change.make().then(
        (lines) => ({ output: lines }),
        (failure: unknown) => ({ error: messageOf(failure) }),
      ),
    );
  };
  const hasEnded = Boolean(output ?? error);
  return (
    <dialog ref={dialog} aria-label={change.question} onClose={onClose}>
      <h2>{change.question}</h2>
      <div aria-live="polite">
        {(output ?? [change.effect]).map((line) => (
          <p>
            <Message text={line} />
          </p>
        ))}
        {isBusy && <p class="quiet">Working…</p>}
        {error && (
          <p role="alert">
            <Message text={error} />
          </p>
        )}
      </div>
      <div class="buttons">
        <button onClick={() => dialog.current?.close()}>{hasEnded || isBusy ? "Close" : "Cancel"}</button>
        {!hasEnded && (
          <button class="primary" aria-disabled={isBusy} onClick={() => isBusy ?? void make()}>
            {change.verb}
          </button>
        )}
      </div>
    </dialog>
  );
}

/** Renders the messages of conditions and errors. A command in one becomes code that can be copied. */

import { useState } from "preact/hooks";
import { splitCommands } from "../commands.ts";

export function Message({ text }: { text: string }) {
  return (
    <>{splitCommands(text).map((part) => (part.isCommand ? <Command text={part.text} /> : part.text))}</>
  );
}

/** A line may break between two words of the command, and not inside a flag. */
function Command({ text }: { text: string }) {
  const [isCopied, setCopied] = useState(false);
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 2000);
  };
  return (
    <span class="command">
      <code>{text.split(" ").flatMap((word, i) => [i > 0 && " ", <span>{word}</span>])}</code>
      <button aria-label={`Copy ${text}`} onClick={() => void copy()}>
        {isCopied ? "Copied" : "Copy"}
      </button>
    </span>
  );
}

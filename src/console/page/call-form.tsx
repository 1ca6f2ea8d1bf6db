/** Renders the form that calls a function and shows its response. */

import { useState } from "preact/hooks";
import type { CallResult } from "../api-types.ts";
import { callApi, messageOf } from "./api.ts";
import { Card } from "./components.tsx";
import { Message } from "./message.tsx";

export function CallForm({ tenant, name }: { tenant: string; name: string }) {
  const [call, setCall] = useState<{ isBusy?: true; result?: CallResult; error?: string }>({});
  const send = async (form: HTMLFormElement) => {
    const data = new FormData(form);
    const [method = "", path = "", headers = "", body = ""] = ["method", "path", "headers", "body"].map(
      (key) => data.get(key) as string,
    );
    setCall({ isBusy: true });
    try {
      setCall({ result: await callApi("call", { tenant, name, method, path, headers, body }) });
    } catch (error) {
      setCall({ error: messageOf(error) });
    }
  };
  const { isBusy, result, error } = call;

  return (
    <Card title="Call">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void send(event.currentTarget);
        }}
      >
        <select name="method" aria-label="Method">
          {["GET", "POST", "PUT", "PATCH", "DELETE"].map((method) => (
            <option>{method}</option>
          ))}
        </select>
        <input name="path" aria-label="Path and query" placeholder="/path?query" />
        <button class="primary" aria-disabled={isBusy}>
          Send
        </button>
        <textarea
          name="headers"
          aria-label="Headers"
          placeholder="Headers, such as Accept: text/plain"
          rows={1}
        />
        <textarea
          name="body"
          aria-label="Body"
          placeholder="Body. JSON is sent as application/json"
          rows={2}
        />
      </form>
      <div aria-live="polite">
        {isBusy && <p class="quiet">Waiting for the response…</p>}
        {error && (
          <p role="alert">
            <Message text={error} />
          </p>
        )}
        {result && (
          <>
            <p>
              <b class={result.status < 400 ? "good" : "bad"}>{result.status}</b>{" "}
              <span class="quiet">
                {result.ms.toLocaleString()} ms{result.type && ` · ${result.type}`}
                {result.isTruncated && " (only the beginning is shown)"}
              </span>
            </p>
            <pre tabIndex={0} aria-label="Response">
              {result.text}
            </pre>
          </>
        )}
      </div>
    </Card>
  );
}

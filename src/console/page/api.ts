/** Calls the API of the command that serves the page. */

import { useEffect, useState } from "preact/hooks";
import type { ConsoleApi } from "../api-types.ts";

type Name = keyof ConsoleApi;
export type ResponseOf<N extends Name> = ConsoleApi[N]["response"];

const NEW_LINK_HINT =
  'Open the newest link that "clad console" has printed, or get one from "clad local up".';

/** Why the link that opened this page was not accepted, if it was not. */
let linkProblem: string | undefined;

async function post<T>(path: string, fields: object, signal?: AbortSignal): Promise<T> {
  const headers = { authorization: `Bearer ${localStorage.getItem("key") ?? ""}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(fields), signal }).catch(
    () => Promise.reject(new Error("The command that serves this page has stopped.")),
  );
  if (response.ok) return (await response.json()) as T;
  const text = (await response.text()).trim();
  throw new Error(response.status === 401 ? (linkProblem ?? `${text} ${NEW_LINK_HINT}`) : text);
}

/**
 * Exchanges the link's token for a session key. A used token is ignored, so a browser that has a key keeps
 * it.
 */
export async function signIn(): Promise<void> {
  const token = /^#token=(.*)/.exec(location.hash)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", "/");
  await post<string>("/session", { token }).then(
    (key) => localStorage.setItem("key", key),
    (error: unknown) => (linkProblem = messageOf(error)),
  );
}

export function callApi<N extends Name>(name: N, fields: ConsoleApi[N]["fields"], signal?: AbortSignal) {
  return post<ResponseOf<N>>(`/api/${name}`, fields, signal);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Polls an endpoint `everyMs` after each response, while the page is visible. With `Infinity`, it asks once. An error does not clear the
 * last data.
 */
export function usePolling<N extends Name>(name: N, fields: ConsoleApi[N]["fields"], everyMs: number) {
  const [live, setLive] = useState<{ data?: ResponseOf<N>; error?: string }>({});
  useEffect(() => {
    const stop = new AbortController();
    let timer = 0;
    const refresh = async () => {
      const update = document.hidden
        ? {}
        : await callApi(name, fields, stop.signal).then(
            (data) => ({ data, error: undefined }),
            (error: unknown) => ({ error: messageOf(error) }),
          );
      if (stop.signal.aborted) return;
      setLive((last) => ({ ...last, ...update }));
      if (document.hidden || everyMs < Infinity)
        timer = setTimeout(() => void refresh(), document.hidden ? 500 : everyMs);
    };
    void refresh();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [name, JSON.stringify(fields), everyMs]);
  return live;
}

/** Calls the API of the command that serves the page. */

import { useEffect, useState } from "preact/hooks";
import type { Questions } from "../api-types.ts";

type Name = keyof Questions;
export type AnswerTo<N extends Name> = Questions[N]["answer"];

const NEW_LINK = 'Open the newest link that "clad console" has printed, or get one from "clad local up".';

async function post<T>(path: string, fields: object, signal?: AbortSignal): Promise<T> {
  const headers = { authorization: `Bearer ${localStorage.getItem("key") ?? ""}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(fields), signal }).catch(
    () => Promise.reject(new Error("The command that serves this page has stopped.")),
  );
  if (response.ok) return (await response.json()) as T;
  const text = (await response.text()).trim();
  throw new Error(response.status === 401 ? `${text} ${NEW_LINK}` : text);
}

/**
 * Exchanges the link's token for a session key. A used token is ignored, so a browser that has a key keeps
 * it.
 */
export async function enter(): Promise<void> {
  const token = /^#token=(.*)/.exec(location.hash)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", "/");
  await post<string>("/session", { token }).then(
    (key) => localStorage.setItem("key", key),
    () => undefined,
  );
}

export function ask<N extends Name>(name: N, fields: Questions[N]["fields"], signal?: AbortSignal) {
  return post<AnswerTo<N>>(`/api/${name}`, fields, signal);
}

export function textOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Polls an endpoint `everyMs` after each response, while the page is visible. An error does not clear the
 * last data.
 */
export function useLive<N extends Name>(name: N, fields: Questions[N]["fields"], everyMs: number) {
  const [live, setLive] = useState<{ answer?: AnswerTo<N>; error?: string }>({});
  useEffect(() => {
    const stop = new AbortController();
    let timer = 0;
    const refresh = async () => {
      const news = document.hidden
        ? {}
        : await ask(name, fields, stop.signal).then(
            (answer) => ({ answer, error: undefined }),
            (error: unknown) => ({ error: textOf(error) }),
          );
      if (stop.signal.aborted) return;
      setLive((last) => ({ ...last, ...news }));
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

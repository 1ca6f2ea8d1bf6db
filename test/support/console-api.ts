/** Calls the console's API without a browser. */

import { request } from "./load.ts";

/** Signs in with the link. The returned function calls one method, and throws unless that succeeds. */
export async function consoleApi(link: string) {
  const { origin, hash } = new URL(link);
  const post = async (path: string, fields: object, headers = {}): Promise<unknown> => {
    const { status, text } = await request(origin, path, {
      method: "POST",
      body: JSON.stringify(fields),
      headers,
    });
    if (status !== 200) throw new Error(`${path} has responded with ${status}: ${text}`);
    return JSON.parse(text);
  };
  const key = String(await post("/session", { token: hash.replace("#token=", "") }));
  return (name: string, fields = {}) => post(`/api/${name}`, fields, { authorization: `Bearer ${key}` });
}

import { greeting } from "./words.mjs";

export async function handler({ request }) {
  return {
    status: 200,
    body: `${greeting}, ${request.query.name ?? "world"}!\n`,
    headers: { "content-type": "text/plain" },
  };
}

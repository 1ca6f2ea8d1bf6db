import { readFile } from "node:fs/promises";

// A function's Secrets are files: /secrets/<namespace>/<secret>/<key>.
const secrets = process.env.SECRETS_DIR ?? "/secrets";

export default {
  async fetch(request: Request): Promise<Response> {
    const team = request.headers.get("X-Fission-Function-Namespace");
    const user = await readFile(`${secrets}/${team}/db/user`, "utf8").catch(() => "unknown");
    return new Response(`Hello from ${team}, in TypeScript. The database user is ${user}.\n`);
  },
};

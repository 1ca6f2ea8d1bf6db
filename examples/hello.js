const { readFile } = require("node:fs/promises");

// A function's Secrets are files: /secrets/<namespace>/<secret>/<key>.
const secrets = process.env.SECRETS_DIR ?? "/secrets";

module.exports = async ({ request }) => {
  const team = request.get("X-Fission-Function-Namespace");
  const user = await readFile(`${secrets}/${team}/db/user`, "utf8").catch(() => "unknown");
  return { status: 200, body: `Hello from ${team}, in Node.js. The database user is ${user}.\n` };
};

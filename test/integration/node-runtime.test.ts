/** Tests the built-in Node.js runtime through a cluster, from the CLI to the router and the log. */

import { randomBytes } from "node:crypto";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { sha256 } from "../../src/base/data.ts";
import { ROOT } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const namespace = "node-runtime";
const clad = (line: string, ...args: string[]) => cluster.clad(line, ...args, "-n", namespace);

const APP = `import { createHash } from "node:crypto";
import { Hono } from "hono";

export default new Hono()
  .get("/fail", (): never => {
    throw new Error("no stock");
  })
  .post("/items/:name", async (c) => {
    const { pathname, search } = new URL(c.req.url);
    const hash = createHash("sha256").update(await c.req.raw.bytes()).digest("hex");
    console.log("looking up", c.req.param("name"));
    return c.json({ target: pathname + search, prefix: c.req.header("x-forwarded-prefix"), hash });
  });
`;

let app: string;
beforeAll(async () => {
  await cluster.tenant(namespace);
  app = files.file("shop/src/app.ts", APP);
  files.file("shop/package.json", "{}");
  symlinkSync(join(ROOT, "node_modules"), join(files.dir, "shop/node_modules"));
});

test("a Hono app in TypeScript is refused on Fission's image, and served after the suggested command", async () => {
  await cluster.environment(namespace, "node");
  await expect(
    clad("fn create --name shop --env node --prefix /node-shop --method GET,POST --code", app),
  ).rejects.toThrow(/clad env update .*--runtime node/);
  await clad("env update --name node --runtime node");

  const body = randomBytes(100_000);
  const answer = await eventually(async () => {
    const each = await cluster.call("/node-shop/items/hat?size=7", { method: "POST", body });
    expect(each.status).toBe(200);
    return each;
  });
  expect(JSON.parse(answer.text)).toEqual({
    target: "/items/hat?size=7",
    prefix: "/node-shop",
    hash: sha256(body),
  });

  const failed = await cluster.call("/node-shop/fail");
  const logOf = ({ headers }: typeof answer) =>
    clad(`fn log --name shop --request-id ${String(headers["x-fission-request-id"])}`);
  await eventually(async () =>
    expect(await logOf(answer)).toMatch(/^.*\] looking up hat\n.*\] POST \/items\/hat 200 \d+ ms\n?$/),
  );
  await eventually(async () => expect(await logOf(failed)).toMatch(/no stock\n.*[ (]src\/app\.ts:6:11/));
});

/** Writes each template with `clad init`, deploys all of them to one tenant, and calls them. */
import { createHmac } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { attempt, CLAD, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";

const TENANT = "templates";
const GREETING = { method: "POST", headers: { "content-type": "application/json" }, body: '{"name":"Ada"}' };

beforeAll(() => cluster.tenant(TENANT));

async function createProject(directory: string, template: string, flags = "") {
  const cwd = join(files.dir, directory);
  const options = { cwd, env: cluster.env };
  const apply = [...CLAD, ...words(`spec apply -n ${TENANT} --wait`)];
  const output = await cluster.clad(`init --template ${template} ${flags}`, cwd);
  return {
    cwd,
    output,
    tryApply: () => attempt(apply, options),
    async deploy() {
      await succeed(apply, options);
      expect(await succeed(apply, options)).toContain("Everything up to date.");
    },
    async installAndCheckTypes() {
      await succeed(words("npm install --no-audit --no-fund --prefer-offline"), { cwd });
      await succeed(words("npm run check"), { cwd });
    },
  };
}

test("typescript-api serves its routes, and rejects a body without a name", async () => {
  const project = await createProject("My Café", "typescript-api");
  await project.installAndCheckTypes();
  await project.deploy();

  expect((await cluster.call("/my-cafe")).text).toBe('{"message":"Hello from my-cafe."}');
  expect(await cluster.call("/my-cafe/greetings", GREETING)).toMatchObject({
    status: 201,
    text: '{"message":"Hello, Ada."}',
  });
  for (const body of ["{}", "null", "{"])
    expect((await cluster.call("/my-cafe/greetings", { ...GREETING, body })).status).toBe(400);
});

test("webhook accepts only a correct signature, and nothing without a usable key", async () => {
  const project = await createProject("events", "webhook", `-n ${TENANT}`);
  await project.installAndCheckTypes();
  const sign = (key: string, body: Buffer) =>
    `sha256=${createHmac("sha256", key).update(body).digest("hex")}`;
  const send = async (body: Buffer, signature?: string) => {
    const headers = {
      "content-type": "application/json",
      ...(signature && { "x-hub-signature-256": signature }),
    };
    return (await cluster.call("/events", { method: "POST", headers, body })).status;
  };
  // This is neither valid JSON nor valid UTF-8, so decoding it on the way would change the signature.
  const body = Buffer.from('{ "a":  "\xff" }\r\n', "latin1");

  const create = `create secret generic events-signing-keys -n ${TENANT}`;
  expect(await project.tryApply()).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`kubectl ${create}`),
  });
  expect(await send(body, sign("", body))).toBeGreaterThanOrEqual(400);

  const [printed = ""] = /kubectl create .*/.exec(project.output) ?? [];
  await succeed(["sh", "-c", printed], {
    env: { ...cluster.env, PATH: `${dirname(summary.kubectl)}:${process.env.PATH}` },
  });
  const encoded = await cluster.kubectl(
    `get secret events-signing-keys -n ${TENANT} -o jsonpath={.data.current}`,
  );
  const key = Buffer.from(encoded, "base64").toString();
  await eventually(async () => expect(await send(body, sign(key, body))).toBe(200));
  await project.deploy();

  const wrong = [
    undefined,
    "sha256=",
    sign("VALUE", body),
    sign(key, body.subarray(1)),
    `${sign(key, body)}0`,
  ];
  for (const signature of wrong) expect(await send(body, signature), signature).toBe(401);
  const large = Buffer.alloc(1024 * 1024 + 1);
  expect(await send(large, sign(key, large))).toBe(413);

  // An unusable key must not leave the previous key in service.
  const patch = (json: string) => cluster.kubectl(`patch secret events-signing-keys -n ${TENANT} -p ${json}`);
  await patch('{"stringData":{"current":"VALUE"}}');
  for (const each of [key, "VALUE"])
    await eventually(async () => expect(await send(body, sign(each, body))).toBe(500));
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${TENANT} --name events`)).toContain("at least 16 characters"),
  );
});

test.skipIf(withoutPython)("python-api is built, and serves its routes below the prefix", async () => {
  const project = await createProject("orders", "python-api");
  await project.deploy();

  expect((await cluster.call("/orders")).text).toBe('{"message":"Hello from orders."}');
  expect(await cluster.call("/orders/greetings", GREETING)).toMatchObject({
    status: 201,
    text: '{"message":"Hello, Ada."}',
  });
  expect((await cluster.call("/orders/greetings", { ...GREETING, body: "{}" })).status).toBe(422);
  expect((await cluster.call("/orders/docs")).text).toContain("/orders/openapi.json");
});

test("scheduled-job is called by its timer, and has no route", async () => {
  const project = await createProject("report", "scheduled-job");
  await project.deploy();
  await project.installAndCheckTypes();
  expect((await cluster.call("/report", { method: "POST" })).status).toBe(404);

  // The template's own schedule would make the test wait for up to a minute.
  const spec = join(project.cwd, "specs/app.yaml");
  writeFileSync(spec, readFileSync(spec, "utf8").replace('"* * * * *"', '"@every 1s"'));
  await project.deploy();
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${TENANT} --name report`)).toMatch(
      /Running the job for \d{4}-.*\n.* POST \/ 200/,
    ),
  );
});

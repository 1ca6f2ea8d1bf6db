import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { PYTHON_IMAGE } from "../support/cluster.ts";
import { attempt, CLAD, words } from "../support/commands.ts";
import { cluster } from "../support/fixtures.ts";

const checkout = process.env.FISSION_EXAMPLES_DIR;
const namespace = "upstream";

describe.skipIf(!checkout)("fission/examples, unmodified (needs FISSION_EXAMPLES_DIR)", () => {
  beforeAll(async () => {
    await cluster.tenant(namespace);
    await cluster.environment(namespace, "nodejs");
    await cluster.environment(namespace, "python", { runtime: { image: PYTHON_IMAGE } });
  });

  test.each(
    [
      ["nodejs", "--code hello.js", 200, /hello/],
      ["nodejs", "--code hello-callback.js", 200, /callback/],
      ["nodejs", "--code hello-esm.js", 200, /ESM/],
      ["nodejs", "--code multi-entry.js --entrypoint multi-entry.entry1", 200, /entry 1/],
      ["nodejs", "--deploy multi-entry.js --entrypoint multi-entry.entry2", 200, /entry 2/],
      ["nodejs", "--deploy multi-entry-esm.js --entrypoint multi-entry-esm.entry1", 200, /Ada/],
      ["nodejs", "--code multi-entry-esm.js --entrypoint multi-entry-esm.entry2", 200, /"sent": "along"/],
      ["nodejs", "--deploy index.js --deploy hello.js --deploy package.json", 200, /hello/],
      ["python", "--code hello.py", 200, /Hello/],
      ["python", "--code requestdata.py", 200, /X-Fission-Function-Name[^]*along/],
      ["python", "--code statuscode.py", 404, /Not Found/],
      ["python", "--deploy multifile/*.py --deploy multifile/*.txt --entrypoint main.main", 200, /Hello/],
    ].map(([env, flags, status, body], i) => ({
      env: env as string,
      flags: flags as string,
      status,
      body: body as RegExp,
      name: `example-${i}`,
    })),
  )("$env $flags", async ({ env, flags, status, body, name }) => {
    const create = words(
      `fn create -n ${namespace} --name ${name} --env ${env} --url /${name} --method POST ${flags}`,
    );
    expect(
      await attempt([...CLAD, ...create], { env: cluster.env, cwd: join(checkout!, env) }),
    ).toMatchObject({ status: 0 });
    const call = {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: '{"sent":"along"}',
    };
    expect(await cluster.call(`/${name}?name=Ada`, call)).toMatchObject({
      status,
      text: expect.stringMatching(body),
    });
  });
});

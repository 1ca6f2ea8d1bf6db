/** Tests Cladding with Fission's own runtime and builder images. */

import { beforeAll, describe, expect, test } from "vitest";
import { Secrets } from "../../src/kube/kinds.ts";
import { functionReading } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "./fixtures.ts";

const namespace = "stock";

describe.runIf(process.env.E2E_STOCK_IMAGES)("Fission's own runtime servers (needs E2E_STOCK_IMAGES)", () => {
  beforeAll(async () => {
    await cluster.tenant(namespace);
    await cluster.kube.create(Secrets, {
      metadata: { namespace, name: "db" },
      stringData: { password: "sesame" },
    });
    for (const name of ["node", "python"]) {
      await cluster.clad(
        `env create -n ${namespace} --name ${name} --image localhost/stock-${name}-env:e2e --poolsize 1`,
      );
    }
    files.file("node/lib.js", "exports.text = 'zipped'");
    files.file("node/app.js", "exports.run = (context, done) => done(200, require('./lib.js').text)");
    files.file("python/lib.py", "TEXT = 'zipped'");
    files.file("python/app.py", "import lib\ndef run():\n    return lib.TEXT\n");
  });

  const deployAndCall = async (name: string, flags: string, path: string) => {
    await cluster.clad(`fn create -n ${namespace} --name ${name} ${flags}`, path);
    return cluster.tryClad(`fn test -n ${namespace} --name ${name}`);
  };

  test.each([
    ["node", functionReading("stock/db/password")],
    ["python", "def main():\n    return open('/secrets/stock/db/password').read()\n"],
  ])("%s runs one file with a Secret, runs a zip, and reports code that does not load", async (env, code) => {
    expect(
      (await deployAndCall(`${env}-file`, `--env ${env} --secret db --code`, files.file("one", code))).stdout,
    ).toBe("sesame");
    expect(
      (
        await deployAndCall(
          `${env}-zip`,
          `--env ${env} --entrypoint app.run --deploy`,
          `${files.dir}/${env}/*`,
        )
      ).stdout,
    ).toBe("zipped");
    expect(
      (
        await cluster.tryClad(
          `fn create -n ${namespace} --name ${env}-bad --env ${env} --code`,
          files.file("bad", "("),
        )
      ).stderr,
    ).toContain("does not load");
  });

  test("Fission's builder accepts Cladding's signed requests, and its output runs", async () => {
    await cluster.clad(`env update -n ${namespace} --name node --builder localhost/stock-node-builder:e2e`);
    const { stdout } = await deployAndCall(
      "built",
      "--env node --entrypoint app.run --src",
      `${files.dir}/node/*`,
    );
    expect(stdout).toBe("zipped");
    const failed = await cluster.tryClad(`fn update -n ${namespace} --name built --buildcmd absent`);
    expect(failed.stderr).toMatch(/The build failed.*absent/s);
    const [pod] = await cluster.pods(namespace, "owner=buildermgr");
    const listing = "console.log(require('fs').readdirSync('/packages'))";
    expect(
      await cluster.kubectl(`exec -n ${namespace} ${pod!.metadata.name} -c fetcher -- node -e`, listing),
    ).toBe("[]\n");
  });

  test("function pods exit before their grace period ends", async () => {
    for (const env of ["node", "python"]) await cluster.warmPods(namespace, env, 1);
    await cluster.clad(`tenant disable -n ${namespace} --force`);
    // Fission's Python server ignores SIGTERM, so its pool pod runs until it is killed and is not checked
    // here. Function pods get a short grace period.
    for (const selector of ["functionName", "environmentName=node"]) {
      await eventually(async () => expect(await cluster.pods(namespace, selector)).toEqual([]));
    }
  });
});

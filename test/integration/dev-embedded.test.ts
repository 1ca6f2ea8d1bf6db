/** Tests `clad dev` on a machine that has no kubeconfig. */

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cacheDir } from "../../src/local/paths.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { stopLocal } from "../support/cluster.ts";
import { CLAD, scratch, succeed, words } from "../support/commands.ts";
import { request } from "../support/load.ts";

test("clad dev starts the embedded cluster, creates the tenant and the Environment, and uses them again", async () => {
  const files = scratch();
  const unset = { KUBECONFIG: "", KUBERNETES_SERVICE_HOST: "", XDG_STATE_HOME: "" };
  const env = { ...process.env, ...unset, HOME: files.dir, XDG_CACHE_HOME: join(cacheDir(), "..") };
  const options = { cwd: files.dir, env };
  const dir = join(files.dir, ".local/state/cladding/local");
  onTestFinished(() => stopLocal(dir, "--purge").then(() => files.remove()));
  files.file("app.ts", 'export default { fetch: (): Response => new Response("hello") };');

  const line = "dev --name api --env node --code app.ts --prefix /api";
  const first = startBackgroundCli(line, options);
  await first.prints("Ready in");
  const [, router = ""] = /(http:\S+)\/api/.exec(first.output()) ?? [];
  expect(await first.stop()).toBe(0);
  for (const text of [`source ${dir}/env`, 'Tenant "default" created', 'Stop it with "clad local down"'])
    expect(first.output()).toContain(text);
  expect((await request(router, "/api")).text).toBe("hello");
  expect(await succeed([...CLAD, ...words("fn test --name api")], options)).toBe("hello");

  const second = startBackgroundCli(line, options);
  await second.prints("Ready in");
  expect(second.output()).not.toMatch(/created|Starting/);
});

/** What the embedded cluster cannot show: commands that go through the API server's proxy, and a kubelet's logs. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { eventually } from "../support/eventually.ts";
import { follow } from "../support/follow.ts";
import { asMember, largeFunction } from "../support/member.ts";
import { cluster, files, killContainer, ownNode, RUNTIMES } from "./fixtures.ts";

const namespace = "commands";

beforeAll(() => cluster.tenant(namespace));
afterAll(() => cluster.dropTenant(namespace));

test("a member applies specs with a large archive, calls the function, and gets its code back", async () => {
  const member = await asMember(cluster, files, namespace, "admin");
  const clad = (line: string) => member.clad(`-n ${namespace} ${line}`);
  const [code, specdir] = [largeFunction(files, "mine", 2e6), `--specdir ${join(files.dir, "specs")}`];
  await clad(`spec init ${specdir}`);
  await clad(`env create --spec ${specdir} --name node --image ${RUNTIMES.node} --poolsize 1 --period 5`);
  await clad(`fn create --spec ${specdir} --name large --env node --code ${code}`);

  await cluster.kubectl(
    `create rolebinding ${namespace} -n cladding --role cladding-uploader --user ${member.user}`,
  );
  await eventually(() => clad("archive list"));
  await clad(`spec apply --wait ${specdir}`);
  expect(await clad(`spec apply ${specdir}`)).toBe("Everything up to date.\n");
  expect(await eventually(() => clad("fn test --name large"))).toBe("mine");
  expect(await clad("fn get --name large")).toBe(readFileSync(code, "utf8"));
  expect(await cluster.clad("version")).toContain("server v");
});

test.skipIf(!ownNode)(
  "fn log --follow goes on through a container's restart, and repeats nothing",
  async () => {
    const script = 'console.log("born",Date.now());require("http").createServer((_,r)=>r.end()).listen(8888)';
    await cluster.clad(
      `fn runc -n ${namespace} --name reborn --image ${RUNTIMES.node} --period 1 --command node --args`,
      `-e ${script}`,
    );
    const follower = follow(`fn log -n ${namespace} --name reborn -f`, { env: cluster.env });
    await follower.prints("born");
    const [pod] = await cluster.servingPods(namespace, "reborn");
    await killContainer({ namespace, name: pod!.metadata.name }, "reborn");
    await eventually(() => expect(new Set(follower.output().match(/^born \d+$/gm)).size).toBe(2));
    expect(await follower.stop()).toBe(0);
    expect(follower.output().match(/^born/gm)).toHaveLength(2);
  },
);

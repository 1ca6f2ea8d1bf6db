/** Installs, uses, uninstalls and reinstalls the chart on a real cluster. */

import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { CustomResourceDefinitions, Namespaces, NetworkPolicies, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { accountOf, tryBinding } from "../support/access.ts";
import { functionReturning, functionReading } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { asMember, largeFunction } from "../support/member.ts";
import {
  callOnceRouted,
  cluster,
  files,
  helm,
  installChart,
  ownNode,
  RESTRICTED,
  RUNTIMES,
} from "./fixtures.ts";

const { kube } = cluster;
const masterKey = async () =>
  (await kube.get(Secrets, { namespace: "cladding", name: "fission-internal-auth" }))?.data;

beforeAll(async () => {
  // This fails if the namespace exists, so the tests never change an install that they did not create.
  await kube.create(Namespaces, { metadata: { name: "cladding", labels: RESTRICTED } });
  await installChart();
});

test("one install into a restricted namespace creates the CRDs and leaves no installer behind", async () => {
  expect((await cluster.kubectl("get crd -o name")).match(/fission\.io/g)).toHaveLength(12);
  expect(
    await cluster.kubectl("get jobs,serviceaccounts,clusterroles,clusterrolebindings -n cladding -o name"),
  ).not.toContain("installer");
  const restarts = (await cluster.pods("cladding")).flatMap(({ status }) =>
    status!.containerStatuses!.map((each) => each.restartCount),
  );
  expect(restarts).toEqual(Array(10).fill(0));
});

test("a tenant joins, deploys from storage with a Secret, is called, and reads its log", async () => {
  await cluster.clad("tenant enable -n shop");
  await cluster.kubectl("create secret generic db -n shop --from-literal password=sesame");
  await cluster.clad(`env create -n shop --name node --image ${RUNTIMES.node} --poolsize 1`);
  const code = `console.log("loaded"); ${functionReading("shop/db/password")} // ${randomBytes(300_000).toString("hex")}`;
  await cluster.clad(
    "fn create -n shop --name large --env node --secret db --url /shop/large --code",
    files.file("large.js", code),
  );

  expect(await callOnceRouted("/shop/large")).toMatchObject({ status: 200, text: "sesame" });
  expect(await cluster.clad("fn test -n shop --name large --subpath a/ü -q x=1&2 --method POST -b hi")).toBe(
    "sesame",
  );
  await eventually(async () => expect(await cluster.clad("fn log -n shop --name large")).toContain("loaded"));
  expect(await kube.get(NetworkPolicies, { namespace: "shop", name: "cladding-functions" })).toBeDefined();
});

test("a tenant's admin needs only the proxy to storage to upload, and the usage is reported", async () => {
  const admin = await asMember(cluster, files, "shop", "admin");
  const create = () =>
    admin.tryClad(
      "fn create -n shop --name admins --env node --nowait --code",
      largeFunction(files, "mine", 20e6),
    );
  expect((await create()).stderr).toContain("--role cladding-uploader");
  await cluster.kubectl(`create rolebinding shop -n cladding --role cladding-uploader --user ${admin.user}`);
  await eventually(async () => expect(await create()).toMatchObject({ status: 0 }));

  expect(await cluster.clad("fn test -n shop --name admins")).toBe("mine");
  expect(await cluster.clad("tenant status -n shop")).toMatch(
    /WatchActive +True.*functionPods +2 .*archiveBytes +19.6Mi/s,
  );
  await admin.clad("fn delete -n shop --name admins");
});

test("an async call survives the store's pod, and the log of a crashed pod can still be read", async () => {
  const code = `module.exports = async ({ request }) => {
    console.log("said " + request.body);
    if (request.body === "last") setTimeout(() => process.exit(1), 100);
    return { status: 200, body: "" };
  };`;
  const path = await cluster.deploy("shop", "talker", code, { route: { methods: ["GET", "POST"] } });
  await callOnceRouted(path);
  const headers = { "x-cladding-run-after": "5s", "content-type": "text/plain" };
  const accepted = await cluster.call(path, { method: "POST", headers, body: "last" });
  // The API server's proxy has put its own path before that of the Location.
  const location = accepted.headers.location!.replace(/.*\?/, `${path}?`);
  await cluster.kubectl("delete pods -n cladding -l svc=statestore --grace-period 1");
  await eventually(async () => {
    expect((await cluster.call(location)).text).toContain('"state":"succeeded"');
    expect(await cluster.pods("shop", "functionName=talker")).toEqual([]);
    expect((await cluster.clad("fn log -n shop --name talker")).match(/said last/g)).toHaveLength(1);
  });
  expect(await cluster.clad("tenant usage -n shop --since 1h")).toMatch(/^shop +talker +[1-9]/m);
  await cluster.clad("fn delete -n shop --name talker");
});

test("Python runs too", async () => {
  await cluster.environment("shop", "python", { runtime: { image: RUNTIMES.python } });
  const path = await cluster.deploy("shop", "snake", "def main():\n    return 'hiss'\n", { env: "python" });
  expect((await callOnceRouted(path)).text).toBe("hiss");
  await cluster.kubectl("delete -n shop environment/python function/snake");
});

test("a function sees neither a token nor a key, and callers cannot reach its runtime's loader", async () => {
  const code = `module.exports = async () => ({ status: 200, body: ["/var/run/secrets", "/etc/cladding"].filter(require("fs").existsSync) })`;
  const path = await cluster.deploy("shop", "curious", code, { route: { prefix: "/shop/curious" } });
  expect((await callOnceRouted(path)).text).toBe("[]");
  expect((await callOnceRouted(`${path}/v2/specialize`, { method: "POST" })).text).toContain("reserved_path");
});

// Fission's images run as root, so this test needs the images that are built from runtimes/.
test.runIf(ownNode)("function pods run in a restricted namespace", async () => {
  await cluster.tenant("strict", RESTRICTED);
  await cluster.environment("strict");
  expect((await callOnceRouted(await cluster.deploy("strict", "hello", functionReturning("hi")))).text).toBe(
    "hi",
  );
  await cluster.clad("tenant disable -n strict --force");
});

describe("the tenant controller", () => {
  // Add the label, so that only the rule against system namespaces can reject the binding.
  beforeAll(() => cluster.kubectl("label namespace kube-public fission.io/enabled=true"));

  const executor = { kind: "ServiceAccount", name: "fission-executor", namespace: "cladding" };
  test.each([
    ["its own binding", {}, "allowed"],
    ["another role", { role: "cluster-admin" }, "attempting to grant RBAC permissions"],
    ["another subject", { subject: { ...executor, name: "default" } }, "the account that it is meant for"],
    ["a system namespace", { namespace: "kube-public" }, "may not bind roles in a system namespace"],
  ])("binding %s", async (_, change, answer) => {
    const binding = { namespace: "shop", role: "cladding-tenant-executor", subject: executor, ...change };
    const controller = accountOf("fission-tenant-controller", "cladding");
    await eventually(
      async () => expect(await tryBinding(kube, controller, binding)).toContain(answer),
      10_000,
    );
  });
});

test("an uninstall keeps CRDs, archives and the master key, and a reinstall serves and updates them", async () => {
  const master = await masterKey();
  await cluster.clad("tenant disable -n default");
  await helm("uninstall cladding --wait");
  await eventually(async () => expect(await cluster.pods("cladding")).toEqual([]));
  // Make the next request fetch the archive again, and give the next install a CRD to update.
  await cluster.kubectl("delete pods -n shop -l functionName --grace-period 1");
  const crd = clusterRef("functions.fission.io");
  await kube.patch(CustomResourceDefinitions, crd, { spec: { names: { shortNames: ["outdated"] } } });

  await installChart();
  await eventually(async () =>
    expect(await cluster.call("/shop/large")).toMatchObject({ status: 200, text: "sesame" }),
  );
  expect([master?.secret?.length, await masterKey()]).toEqual([88, master]);
  expect((await kube.get(CustomResourceDefinitions, crd))?.spec.names.shortNames).toEqual(["fn"]);
  expect(await cluster.clad("tenant list")).not.toContain("default");
});

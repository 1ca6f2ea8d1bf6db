/** Breaks each thing that `clad doctor` checks, and repairs it with the command that the doctor prints. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { FissionTenants, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { AUTH_SECRET } from "../../src/api/names.ts";
import type { Diagnosis } from "../../src/cli/commands/doctor/index.ts";
import { unzip } from "../../src/fetcher/unzip.ts";
import { Namespaces, RoleBindings, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { functionReturning, NODE_IMAGE, type TestCluster } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { asking, SECRET_MARK, secretsOn } from "../support/secrets.ts";

const namespace = "patient";
const own = (name: string) => ({ namespace, name });
const secrets = secretsOn(cluster.kube);

async function diagnose(as: TestCluster = cluster, fn = "cart") {
  const { status, stdout, stderr } = await as.tryClad(`doctor -n ${namespace} ${fn} -o json`);
  const { links, functions } = JSON.parse(stdout) as Diagnosis;
  return { status, stderr, steps: [...links, ...functions.flatMap((each) => each.links)] };
}

/** Returns the message of a check, which must be the last one that ran. */
function complaintOf(link: string, words: string): Promise<string> {
  return eventually(async () => {
    const { status, stderr, steps } = await diagnose();
    const last = steps.at(-1)!;
    expect(last).toMatchObject({ link, state: "broken", message: expect.stringContaining(words) });
    expect([status, stderr]).toEqual([1, `Error: ${last.message}\n`]);
    return last.message;
  });
}

/** Runs the command that a message quotes, with `blanks` filled in. */
async function obey(message: string, blanks: Record<string, string> = {}) {
  const [, program, line = ""] = /(?:"|run: )(clad|kubectl) ([^"]+)/.exec(message) ?? [];
  const filled = Object.entries(blanks).reduce((text, [blank, value]) => text.replace(blank, value), line);
  await (program === "clad" ? cluster.clad(filled) : cluster.kubectl(filled));
}

const recovers = () => eventually(async () => expect(await diagnose()).toMatchObject({ status: 0 }));

beforeAll(() => cluster.kube.create(Namespaces, { metadata: { name: namespace } }));

test("a namespace that is no tenant, and then what a new function lacks, one thing after the other", async () => {
  await obey(await complaintOf("tenant", "not a tenant"));
  await complaintOf("function", "cart");

  await cluster.deploy(namespace, "cart", functionReturning("well"), { spec: { secrets: [own("db")] } });
  await obey(await complaintOf("environment", 'Environment "node"'), { RUNTIME: "node" });
  await complaintOf("secrets", "kubectl create secret");
  await secrets.create(own("db"), {}, "first");
  await recovers();

  const links = "install tenant rights keys environment package pool route secrets function".split(" ");
  const untried = (await diagnose()).steps.at(-1)!;
  expect(untried).toMatchObject({ link: "function", state: "unchecked" });
  await obey(untried.message);
  expect((await diagnose()).steps).toMatchObject(links.map((link) => ({ link, state: "ok" })));
  await cluster.waitForResponse("/patient/cart", "well");
});

test("a suspended tenant", async () => {
  await cluster.clad(`tenant suspend -n ${namespace}`);
  await obey(await complaintOf("tenant", "resume"));
  await recovers();
});

test("rights and keys, before the tenant controller has noticed", async () => {
  const bindings = (await cluster.kube.list(RoleBindings, { namespace })).items;
  const fetchers = bindings.find(({ subjects }) => subjects?.some(({ name }) => name === "fission-fetcher"))!;
  await cluster.kube.delete(RoleBindings, refOf(fetchers));
  await obey(await complaintOf("rights", "The fetcher may not"));
  await recovers();

  await cluster.kube.patch(Secrets, own(AUTH_SECRET), { stringData: { storageKey: "ab".repeat(32) } });
  await obey(await complaintOf("keys", "Storage refuses the key"));
  await recovers();
});

test("a component that has no pod", async () => {
  const scale = (replicas: number) =>
    cluster.kubectl(`scale -n cladding deployment buildermgr --replicas ${replicas}`);
  await scale(0);
  await complaintOf("install", "The buildermgr has no pod")
    .then(obey)
    .finally(() => scale(1));
  await recovers();
});

test("a Package that was deleted", async () => {
  await cluster.kube.delete(Packages, own("cart"));
  await obey(await complaintOf("package", 'Package "cart"'), {
    FILE: files.file("cart.js", functionReturning("well")),
  });
  await recovers();
});

test("a pool whose pods cannot start", async () => {
  await cluster.clad(`env update -n ${namespace} --name node --nowait --image localhost/unknown`);
  await complaintOf("pool", "localhost/unknown");
  await cluster.clad(`env update -n ${namespace} --name node --nowait --image ${NODE_IMAGE}`);
  await recovers();
});

test("a route that conflicts with another tenant's, and no route at all", async () => {
  await cluster.kube.patch(HttpTriggers, own("cart"), {
    spec: { relativeurl: "/team-a/hello", methods: ["GET"] },
  });
  await complaintOf("route", 'HTTPTrigger "cart"');

  await cluster.kube.delete(HttpTriggers, own("cart"));
  const { status, steps } = await diagnose();
  const route = steps.find(({ link }) => link === "route")!;
  expect([status, route.state]).toEqual([0, "notice"]);
  await obey(route.message, { PATH: "patient/cart" });
  await cluster.waitForResponse("/patient/cart", "well");
});

test("a route that is served, but not exposed", async () => {
  const route = `-n ${namespace} --name outward`;
  await cluster.clad(`route create ${route} --function cart --url /patient/out --gateway infra/edge`);
  const { status, steps } = await diagnose();
  expect(status).toBe(0);
  expect(steps.find(({ link }) => link === "route")).toMatchObject({
    state: "notice",
    message: expect.stringMatching(/"outward" is served, but not exposed.*gateway/i),
  });
  await cluster.clad(`route delete ${route}`);
});

test("a Secret whose source does not consent", async () => {
  const source = { namespace: "platform", name: "for-patient" };
  await secrets.create(source, {}, "shared");
  await secrets.annotate(own("db"), asking(source));
  await obey(await complaintOf("secrets", "does not allow this Secret"));
  await recovers();
});

test("a member gets the checks that their permissions allow, and the others are marked unchecked", async () => {
  const viewer = await asMember(cluster, files, namespace, "view");
  const { status, steps } = await diagnose(viewer);
  expect(status).toBe(0);
  expect(Object.fromEntries(steps.map(({ link, state }) => [link, state]))).toMatchObject({
    install: "unchecked",
    keys: "unchecked",
    environment: "ok",
    secrets: "unchecked",
    function: "ok",
  });
});

test("a dump has objects and logs, and no Secret's value in any spelling, wherever a user has put one", async () => {
  const password = `${SECRET_MARK}shared`;
  const manifest = { apiVersion: "v1", kind: "Secret", metadata: own("applied"), stringData: { password } };
  await cluster.kubectl("apply -f", files.file("secret.json", JSON.stringify(manifest)));
  await cluster.kubectl(`annotate -n ${namespace} function cart note=${password}`);
  await cluster.kube.patch(FissionTenants, clusterRef(namespace), {
    metadata: { annotations: { password } },
  });
  const container = { name: "node", env: [{ name: "TOKEN", value: `${SECRET_MARK}in-no-secret` }] };
  await cluster.environment(namespace, "tuned", { poolsize: 0, runtime: { image: NODE_IMAGE, container } });
  await cluster.kube.create(Packages, {
    metadata: own("linked"),
    spec: {
      environment: { name: "node" },
      deployment: {
        type: "url",
        url: `http://me:${SECRET_MARK}url@127.0.0.1:1/a.zip?sig=${SECRET_MARK}query`,
      },
    },
  });
  await cluster.deploy(
    namespace,
    "chatty",
    `console.log("${SECRET_MARK}printed"); ${functionReturning("said")}`,
  );
  await cluster.waitForResponse("/patient/chatty", "said");

  const zip = (await cluster.clad(`support dump -n ${namespace} --output`, join(files.dir, "dumps"))).trim();
  const folder = join(files.dir, "unpacked");
  await unzip(zip, folder);
  const saved = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
  const paths = saved.map(({ parentPath, name }) => join(parentPath, name));
  const text = paths.map((path) => readFileSync(path, "utf8")).join("\n");
  for (const part of [
    "patient/fissiontenants.yaml",
    "patient/functions.yaml",
    "patient/secrets.yaml",
    "cladding/logs/router-",
    "about.json",
  ])
    expect(paths.join("\n")).toContain(part);
  expect(paths.join("\n")).not.toContain("team-a");

  const keys = await Promise.all(
    [namespace, "cladding"].map((each) => secrets.read({ namespace: each, name: AUTH_SECRET })),
  );
  const encoded = [btoa(password), ...keys.flatMap(({ data }) => Object.values(data!))];
  expect([SECRET_MARK, ...encoded, ...encoded.map(atob)].filter((value) => text.includes(value))).toEqual([]);
});

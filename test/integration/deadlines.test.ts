/**
 * Tests that pods stop even with open connections, when their Secret is withdrawn or their tenant is
 * suspended or leaves.
 */
import { once } from "node:events";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { isReady } from "../../src/api/function-pods.ts";
import { FissionTenants, Functions, Propagations, type Fn } from "../../src/api/kinds.ts";
import { MINUTE, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { Deployments, Pods, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";
import { asking, SECRET_MARK, secretsOn } from "../support/secrets.ts";

const { kube } = cluster;
const secrets = secretsOn(kube);
const TIMEOUT = 8;
/** This margin allows for a busy machine. Without a deadline these pods would stay for an hour. */
const DEADLINE_MS = (TIMEOUT + 20) * SECOND;
const HOUR = 3600;
const EXECUTORS = ["poolmgr", "newdeploy", "container"] as const;

/**
 * This function reads the password when it loads, and cannot load without one. It also keeps WebSockets open.
 */
const reader = (namespace: string) => `
  const password = require("fs").readFileSync((process.env.SECRETS_DIR ?? "/secrets") + "/${namespace}/db/password", "utf8");
  module.exports = async (given) => given.on ? undefined : { status: 200, body: password };`;

const SERVER = `if (!process.env.password) process.exit(1);
  require("http").createServer((_, response) => response.end(process.env.password))
    .on("upgrade", (request, socket) => socket.on("error", () => {}).write(
      "HTTP/1.1 101 Switching Protocols\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\nSec-WebSocket-Accept: " +
      require("crypto").createHash("sha1").update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64") + "\\r\\n\\r\\n"))
    .listen(process.env.PORT ?? 3000, process.env.RUNTIME_HOST);`;

/**
 * Creates a function of each executor type, with Secret db and a grace period of an hour. Returns their paths
 * once they respond.
 */
async function deployAll(namespace: string, more: Partial<Fn["spec"]> = {}) {
  await cluster.environment(namespace, "node", { terminationGracePeriod: HOUR });
  const podspec = {
    ...wordServer("node:22", {
      command: ["node", "-e", SERVER],
      lifecycle: { preStop: { sleep: { seconds: more.streaming ? HOUR : 3 } } },
    }),
    terminationGracePeriodSeconds: HOUR,
  } as Fn["spec"]["podspec"];
  const common = { secrets: [{ name: "db" }], functionTimeout: TIMEOUT, requestsPerPod: 10, ...more };
  const paths = await Promise.all(
    EXECUTORS.map((name) =>
      cluster.deploy(namespace, name, reader(namespace), {
        spec: { ...common, ...runBy(name), ...(name === "container" && { podspec }) },
      }),
    ),
  );
  for (const path of paths) await cluster.waitForResponse(path, `${SECRET_MARK}first`);
  await cluster.recordedPods(namespace, "poolmgr");
  return paths;
}

const STREAMING = { streaming: { protocol: "websocket", idleTimeoutSeconds: HOUR } } as const;

/**
 * Opens a WebSocket to each function. The result waits until the WebSockets have closed and the pods are
 * gone.
 */
async function holdOpen(namespace: string, paths: string[]) {
  const sockets = paths.map((path) => new WebSocket(summary.router.replace("http", "ws") + path));
  await Promise.all(sockets.map((socket) => once(socket, "open")));
  const names = (await cluster.pods(namespace, "functionName")).map(({ metadata }) => metadata.name);
  expect(names).toHaveLength(paths.length);
  return () =>
    eventually(async () => {
      const left = (await cluster.pods(namespace)).map(({ metadata }) => metadata.name);
      expect(left.filter((name) => names.includes(name))).toEqual([]);
      expect(sockets.map(({ readyState }) => readyState)).toEqual(paths.map(() => WebSocket.CLOSED));
    }, DEADLINE_MS);
}

async function tenantWithSecret(namespace: string) {
  await cluster.tenant(namespace);
  onTestFinished(() => cluster.dropTenant(namespace));
  await secrets.create({ namespace, name: "db" }, {}, "first");
  return { namespace, name: "db" };
}

async function whileNoExecutorRuns(work: () => Promise<unknown>) {
  await cluster.kubectl("scale -n cladding deployment executor --replicas 0");
  try {
    await eventually(async () => expect(await cluster.pods("cladding", "svc=executor")).toEqual([]));
    await work();
  } finally {
    await cluster.kubectl("scale -n cladding deployment executor --replicas 1");
  }
  await cluster.kubectl("rollout status -n cladding deployment executor");
}

describe("a Secret", () => {
  test("that is changed, or deleted and created again, fails no request; one that stays deleted stops its pods", async () => {
    const db = await tenantWithSecret("held");
    const paths = await deployAll("held", { functionTimeout: 20 });
    const serve = (password: string) =>
      Promise.all(paths.map((path) => cluster.waitForResponse(path, SECRET_MARK + password)));
    const { failures } = await underLoad(summary.router, paths, async () => {
      await secrets.rotate(db, "second").then(() => serve("second"));
      await kube.delete(Secrets, db).then(() => sleepOrAbort(SECOND));
      await secrets.create(db, {}, "third").then(() => serve("third"));
    });
    expect(failures).toEqual([]);

    await kube.delete(Secrets, db);
    await eventually(async () => {
      for (const name of EXECUTORS) expect(await cluster.servingPods("held", name)).toEqual([]);
    }, 20 * SECOND);
    // The objects that a restore needs still exist.
    expect((await kube.list(Deployments, { namespace: "held" })).items).toHaveLength(3);
    await secrets.create(db, {}, "fourth").then(() => serve("fourth"));
  });

  test("that is cleared while no executor runs stops its pods, though no new one can load", async () => {
    const [source, db] = [
      { namespace: "platform", name: "revocable" },
      { namespace: "revoked", name: "db" },
    ];
    await cluster.tenant("revoked");
    onTestFinished(() => cluster.dropTenant("revoked"));
    await secrets.create(source, {}, "first");
    const spec = {
      secretRef: { name: source.name },
      propagateTo: [{ secretRef: db }],
      onRevoke: "Clear" as const,
    };
    await kube.create(Propagations, { metadata: source, spec });
    await secrets.create(db, asking(source)).then(() => secrets.arrives(db, "first"));
    const paths = await deployAll("revoked", STREAMING);
    const ended = await holdOpen("revoked", paths);

    await whileNoExecutorRuns(async () => {
      await kube.delete(Propagations, source);
      await secrets.arrives(db, undefined);
    });
    await ended();
    for (const path of paths) expect((await cluster.call(path)).text).not.toContain(SECRET_MARK);
    await kube.delete(Secrets, source);
  });

  test("that is deleted stops the pods that hold it, even those of an earlier release and a spec that has dropped it", async () => {
    const db = await tenantWithSecret("dropped");
    const paths = await deployAll("dropped", STREAMING);
    const ended = await holdOpen("dropped", paths);
    const [pod] = await cluster.recordedPods("dropped", "poolmgr");
    const record = Object.keys(pod!.metadata.annotations!).find((key) => key.startsWith("secrets."))!;
    await kube.patch(Pods, refOf(pod!), { metadata: { annotations: { [record]: null } } });
    await eventually(async () =>
      expect((await kube.get(Pods, refOf(pod!)))!.metadata.annotations).toHaveProperty([record]),
    );

    // A Secret that the pods never had is no reason to stop them.
    for (const name of EXECUTORS)
      await kube.patch(
        Functions,
        { namespace: "dropped", name },
        { spec: { secrets: [{ name: "awaited" }] } },
      );
    await sleepOrAbort(TIMEOUT * SECOND);
    for (const path of paths) expect((await cluster.call(path)).text).toBe(`${SECRET_MARK}first`);
    await whileNoExecutorRuns(() => kube.delete(Secrets, db));
    await ended();
  });
});

describe("a tenant", () => {
  test.each([
    ["suspended", (name: string) => cluster.clad(`tenant suspend -n ${name}`)],
    ["leaving", (name: string) => cluster.dropTenant(name)],
  ])("that is %s loses its pods and their WebSockets", async (name, stop) => {
    await tenantWithSecret(name);
    const builder = {
      image: "ghcr.io/fission/node-builder",
      container: { name: "builder", lifecycle: { preStop: { sleep: { seconds: HOUR } } } },
      podspec: { containers: [], terminationGracePeriodSeconds: HOUR },
    };
    await cluster.environment(name, "building", { poolsize: 0, builder });
    const ended = await holdOpen(name, await deployAll(name, STREAMING));
    await eventually(async () =>
      expect((await cluster.pods(name, "owner=buildermgr")).filter(isReady)).toHaveLength(1),
    );
    await Promise.all([stop(name), ended()]);
    await eventually(async () => expect(await cluster.pods(name)).toEqual([]), DEADLINE_MS);
    if (name === "leaving")
      await eventually(async () => expect(await kube.get(FissionTenants, clusterRef(name))).toBeUndefined());
  });

  test("cannot postpone its deadline with a long timeout", async () => {
    await tenantWithSecret("lingering");
    await holdOpen("lingering", await deployAll("lingering", { ...STREAMING, functionTimeout: 10 * HOUR }));
    // This pod is already draining, with a deadline that allows for its whole stream.
    const [pooled] = await cluster.recordedPods("lingering", "poolmgr");
    await kube.patch(Pods, refOf(pooled!), { metadata: { annotations: { "cladding.dev/replace": "now" } } });
    await eventually(async () =>
      expect((await kube.get(Pods, refOf(pooled!)))!.metadata.annotations).toHaveProperty([
        "cladding.dev/drain-until",
      ]),
    );
    await kube.patch(FissionTenants, clusterRef("lingering"), { spec: { suspended: true } });
    onTestFinished(
      async () =>
        void (await cluster.kubectl("delete pods -n lingering --all --grace-period 1 --wait=false")),
    );
    await eventually(async () => {
      const ends = (await cluster.pods("lingering", "functionName")).map(({ metadata }) =>
        Date.parse(metadata.deletionTimestamp ?? metadata.annotations?.["cladding.dev/drain-until"] ?? ""),
      );
      expect(ends.length).toBeGreaterThanOrEqual(3);
      expect(Math.max(...ends) - Date.now()).toBeLessThan(5 * MINUTE + 10 * SECOND);
    }, DEADLINE_MS);
  });
});

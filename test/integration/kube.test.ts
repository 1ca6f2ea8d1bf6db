/** Tests the Kubernetes client, informers, credentials and leader election against a real API server. */

import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { textOf } from "../../src/base/http-client.ts";
import { silentLogger as log } from "../../src/base/log.ts";
import { MIB } from "../../src/base/streams.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { inCluster, type RestConfig } from "../../src/kube/rest-config.ts";
import { Informer } from "../../src/kube/informer.ts";
import { ConfigMaps, Leases, manifest, Namespaces, Secrets, ServiceAccounts } from "../../src/kube/kinds.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { LeaderElector } from "../../src/kube/leader-election.ts";
import { ClusterWideInformer } from "../../src/kube/cluster-wide-informer.ts";
import { Http2Transport, type Liveness } from "../../src/kube/http2-transport.ts";
import { TenantSet } from "../../src/tenancy/tenant-set.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { startTcpProxy } from "../support/tcp-proxy.ts";

const { kube } = cluster;
const namespace = "plumbing";
const admin = await loadKubeconfig([summary.kubeconfig]);
const put = (name: string, value: string, where = namespace) =>
  kube.apply(
    manifest(ConfigMaps, {
      metadata: { namespace: where, name, labels: { test: "plumbing" } },
      data: { value },
    }),
  );

function clientOf(target: RestConfig, liveness?: Liveness) {
  const client = new KubeClient(new Http2Transport(target, liveness));
  const stop = linkedAbortController();
  onTestFinished(() => {
    stop.abort();
    client.close();
  });
  return { kube: client, log, signal: stop.signal };
}

async function throughProxy(liveness?: Liveness) {
  const proxy = await startTcpProxy(Number(new URL(admin.server).port));
  onTestFinished(() => proxy.close());
  return { proxy, ...clientOf({ ...admin, server: `https://127.0.0.1:${proxy.port}` }, liveness) };
}

beforeAll(async () => {
  for (const name of [namespace, "plumbing-late"]) await kube.create(Namespaces, { metadata: { name } });
});

test("a list reads every page", async () => {
  await Promise.all([1, 2, 3, 4, 5].map((n) => put(`page-${n}`, "x")));
  const { items } = await kube.list(ConfigMaps, { namespace, labelSelector: "test" }, { pageSize: 2 });
  expect(items.map(({ metadata }) => metadata.name)).toEqual([1, 2, 3, 4, 5].map((n) => `page-${n}`));
});

test("apply removes Cladding's old fields and keeps those of other field managers", async () => {
  const metadata = { namespace, name: "shared" };
  await kube.apply(manifest(ConfigMaps, { metadata, data: { old: "1" } }));
  await cluster.kubectl(`patch configmap shared -n ${namespace} -p {"data":{"theirs":"2"}}`);
  expect((await kube.apply(manifest(ConfigMaps, { metadata, data: { new: "3" } }))).data).toEqual({
    theirs: "2",
    new: "3",
  });
});

test("a delete without a name does not become a delete of everything", async () => {
  await expect(kube.delete(ConfigMaps, { namespace, name: "" })).rejects.toThrow("not a valid name");
});

describe("informers", () => {
  test("watches over the stream limit of one connection all get their events, and share a few connections", async () => {
    const { proxy, ...client } = await throughProxy();
    const informers = Array.from({ length: 230 }, () =>
      new Informer({ ...client, kind: ConfigMaps, scope: { fieldSelector: "metadata.name=fanned" } }).open(
        namespace,
      ),
    );
    for (const informer of informers) await informer.whenSynced();
    await put("fanned", "x");
    await eventually(() =>
      expect(informers.filter((informer) => informer.all().length === 0)).toHaveLength(0),
    );
    expect(proxy.opened()).toBeLessThan(10);
  });

  test("a connection that goes silent is noticed and replaced", async () => {
    const { proxy, ...client } = await throughProxy({ pingEveryMs: 200, deadlineMs: 2000 });
    const informer = new Informer({ ...client, kind: ConfigMaps }).open(namespace);
    const arrives = (value: string) =>
      eventually(() => expect(informer.get({ namespace, name: "silent" })?.data).toEqual({ value }));
    await informer.whenSynced();
    await put("silent", "before").then(() => arrives("before"));
    proxy.silence();
    await put("silent", "after").then(() => arrives("after"));
  });

  test("a deletion during an outage arrives afterwards", async () => {
    const { proxy, ...client } = await throughProxy();
    await put("gone", "x");
    const informer = new Informer({ ...client, kind: ConfigMaps }).open(namespace);
    await informer.whenSynced();
    proxy.partition();
    await eventually(() => expect(informer.errorIn(namespace)).toBeDefined());
    await kube.delete(ConfigMaps, { namespace, name: "gone" });
    expect(informer.get({ namespace, name: "gone" })).toBeDefined();

    proxy.restore();
    await eventually(() =>
      expect([informer.get({ namespace, name: "gone" }), informer.errorIn(namespace)]).toEqual([
        undefined,
        undefined,
      ]),
    );
  });

  test("a cluster-wide informer caches only open namespaces, and misses no write that races with opening one", async () => {
    const informer = new ClusterWideInformer({
      ...clientOf(admin),
      kind: ConfigMaps,
      scope: { labelSelector: "test=plumbing" },
    }).open(namespace);
    await informer.whenSynced();
    await put("early", "x", "plumbing-late");
    await put("marker", "x");
    await eventually(() => expect(informer.get({ namespace, name: "marker" })).toBeDefined());
    expect(informer.inNamespace("plumbing-late")).toEqual([]);

    const writes = Array.from({ length: 20 }, (_, i) => put(`racing-${i}`, "x", "plumbing-late"));
    informer.open("plumbing-late");
    await Promise.all(writes);
    await eventually(() => expect(informer.inNamespace("plumbing-late")).toHaveLength(21));
  });

  test("the tenant set gives no cluster-wide informer of a kind outside fission.io", () => {
    const settings = {
      controlPlane: "cladding",
      source: { mode: "dynamic" } as const,
      defaults: {},
      authEnabled: true,
    };
    const tenants = new TenantSet({ ...clientOf(admin), ...settings });
    expect(() => tenants.informerFor(ConfigMaps)).toThrow("Use lazyInformerFor");
  });

  test("a listener of the tenant set that throws does not affect the other listeners", async () => {
    const source = { mode: "dynamic" } as const;
    const settings = { controlPlane: "cladding", source, defaults: {}, authEnabled: true };
    const tenants = new TenantSet({ ...clientOf(admin), ...settings });
    const notified = new Set<string>();
    tenants.onChange(() => JSON.parse("") as unknown);
    tenants.onChange((name) => notified.add(name));
    await tenants.start();
    await cluster.clad("tenant enable -n plumbing-late");
    await eventually(() => expect(notified).toContain("plumbing-late"));
  });

  test("a metadata-only cache holds no value, not even in kubectl's annotation", async () => {
    const secret = {
      apiVersion: "v1",
      kind: "Secret",
      metadata: { namespace, name: "leaky" },
      stringData: { key: "sesame" },
    };
    await cluster.kubectl("apply -f", files.file("leaky.json", JSON.stringify(secret)));
    const informer = new Informer({ ...clientOf(admin), kind: Secrets, scope: { metadataOnly: true } }).open(
      namespace,
    );
    await informer.whenSynced();
    expect(informer.all()).toHaveLength(1);
    expect(JSON.stringify(informer.all())).not.toMatch(/sesame|c2VzYW1l/);
  });
});

describe("credentials", () => {
  const tokenFor = async (name: string) => {
    await kube.apply(manifest(ServiceAccounts, { metadata: { namespace, name } }));
    return cluster.kubectl(`create token ${name} -n ${namespace}`);
  };
  const whoAmI = async (client: KubeClient) => {
    const request = {
      method: "POST",
      target: "/apis/authentication.k8s.io/v1/selfsubjectreviews",
      headers: { "content-type": "application/json" },
      body: "{}",
    };
    return (await client.json<{ status: { userInfo: { username: string } } }>(request)).status.userInfo
      .username;
  };

  test("an exec plugin is run once for many requests", async () => {
    const credential = JSON.stringify({
      kind: "ExecCredential",
      status: { token: await tokenFor("plugged") },
    });
    files.file(
      "plugin.sh",
      `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> "$RUNS"\necho '${credential}'`,
      0o755,
    );
    const exec = {
      apiVersion: "client.authentication.k8s.io/v1",
      command: "./plugin.sh",
      env: [{ name: "RUNS", value: files.file("runs", "") }],
    };
    const override = files.file(
      "override",
      JSON.stringify({ users: [{ name: "cladding-local", user: { exec } }] }),
    );
    const { kube: client } = clientOf(await loadKubeconfig([override, summary.kubeconfig]));

    expect(new Set(await Promise.all([client, client, client].map(whoAmI)))).toEqual(
      new Set([`system:serviceaccount:${namespace}:plugged`]),
    );
    expect(readFileSync(`${files.dir}/runs`, "utf8").match(/ExecCredential/g)).toHaveLength(1);
  });

  test("in a pod, a token that has been replaced is read again", async () => {
    const { hostname, port } = new URL(admin.server);
    files.file("pod/ca.crt", admin.tls.ca!);
    files.file("pod/namespace", namespace);
    files.file("pod/token", "expired");
    const { kube: client } = clientOf(
      inCluster({ KUBERNETES_SERVICE_HOST: hostname, KUBERNETES_SERVICE_PORT: port }, `${files.dir}/pod`)!,
    );
    await expect(whoAmI(client)).rejects.toMatchObject({ status: 401 });
    files.file("pod/token", await tokenFor("renewed"));
    expect(await whoAmI(client)).toBe(`system:serviceaccount:${namespace}:renewed`);
  });
});

describe("leader election", () => {
  async function candidate(name: string, identity: string, leaseSeconds: number, history: string[]) {
    const { proxy, signal, ...client } = await throughProxy();
    const stop = linkedAbortController(signal);
    const election = new LeaderElector({ ...client, lease: { namespace, name }, identity, leaseSeconds });
    void election.run(stop.signal, (leaderSignal) => {
      history.push(`${identity} leads`);
      leaderSignal.addEventListener("abort", () => history.push(`${identity} stops`));
    });
    await eventually(() => expect(election.holder).toBe("first"));
    return { proxy, stop, reads: vi.spyOn(client.kube, "get") };
  }

  async function renewals(name: string, count: number) {
    const times = new Set<string | undefined>();
    await eventually(async () => {
      const lease = await kube.get(Leases, { namespace, name });
      if (lease) times.add(lease.spec?.renewTime);
      expect(times.size).toBeGreaterThan(count);
    });
  }

  test("a leader renews without reading, and stays the leader when the Lease is edited or deleted", async () => {
    const history: string[] = [];
    const { reads } = await candidate("renewal", "first", 10, history);
    await renewals("renewal", 2);
    expect(reads).not.toHaveBeenCalled();
    await cluster.kubectl(`label -n ${namespace} lease renewal edited=yes`);
    await renewals("renewal", 1);
    await kube.delete(Leases, { namespace, name: "renewal" });
    await renewals("renewal", 1);
    expect(history).toEqual(["first leads"]);
  });

  test("a leader does not overwrite a Lease that another candidate has acquired", async () => {
    const history: string[] = [];
    await candidate("taken", "first", 10, history);
    const taken = JSON.stringify({ spec: { holderIdentity: "other", leaseDurationSeconds: 3600 } });
    await cluster.kubectl(`patch -n ${namespace} lease taken --type merge -p`, taken);
    await eventually(() => expect(history).toEqual(["first leads", "first stops"]));
    expect((await kube.get(Leases, { namespace, name: "taken" }))?.spec?.holderIdentity).toBe("other");
  });

  test("a clean stop hands over without waiting for the Lease to expire", async () => {
    const history: string[] = [];
    const first = await candidate("handover", "first", 3600, history);
    await candidate("handover", "second", 3600, history);
    first.stop.abort();
    await eventually(() => expect(history).toEqual(["first leads", "first stops", "second leads"]));
  });

  test("a leader whose start throws stops leading, releases the Lease, and tries again later", async () => {
    const { signal, ...client } = clientOf(admin);
    const lease = { namespace, name: "failing" };
    const leaderSignals: AbortSignal[] = [];
    void new LeaderElector({ ...client, lease, identity: "first" }).run(signal, (leaderSignal) => {
      if (leaderSignals.push(leaderSignal) === 1) throw new Error("broken");
    });
    await eventually(async () => expect((await kube.get(Leases, lease))?.spec?.holderIdentity).toBe(""));
    await eventually(() => expect(leaderSignals.map(({ aborted }) => aborted)).toEqual([true, false]));
  });

  test("a leader that cannot reach the API server stops before its successor starts", async () => {
    const history: string[] = [];
    const first = await candidate("partition", "first", 6, history);
    await candidate("partition", "second", 6, history);
    first.proxy.partition();
    await eventually(() => expect(history).toEqual(["first leads", "first stops", "second leads"]));
  });
});

test("an upload that is rejected while it is being sent still returns the error message", async () => {
  const headers = { "impersonate-user": "nobody" };
  const target = "/api/v1/namespaces/cladding/services/storagesvc:80/proxy/v1/archive";
  for (let i = 0; i < 20; i++) {
    const body = Readable.from(Array.from({ length: 20 }, () => Buffer.alloc(MIB)));
    const response = await kube.send({ method: "POST", target, headers, body });
    expect([response.status, await textOf(response)]).toEqual([403, expect.stringContaining("forbidden")]);
  }
});

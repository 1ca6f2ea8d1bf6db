/**
 * Runs a propagator in this process against the real API server, and injects faults into the requests between
 * them.
 */

import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { Propagations, TenantPropagations } from "../../src/api/kinds.ts";
import type { HttpRequest } from "../../src/base/http-client.ts";
import { listen } from "../../src/base/http-server.ts";
import { silentLogger as log } from "../../src/base/log.ts";
import { Metrics } from "../../src/base/metrics.ts";
import { linkedAbortController, whenAborted } from "../../src/base/time.ts";
import { standaloneAccess } from "../../src/install/rbac.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { clusterResolver } from "../../src/kube/address-resolver.ts";
import type { Ref } from "../../src/kube/objects.ts";
import { Http2Transport } from "../../src/kube/http2-transport.ts";
import { startPropagator } from "../../src/propagation/propagator.ts";
import { TenantSet } from "../../src/tenancy/tenant-set.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { request } from "../support/load.ts";
import { startTcpProxy } from "../support/tcp-proxy.ts";
import { asking, granting, secretsOn, TO } from "../support/secrets.ts";

const { create, link, arrives, rotate, annotate, passwordOf, reported } = secretsOn(cluster.kube);

/**
 * Starts a propagator for the namespaces `<controlPlane>-a`, `-b` and `-c`. It has the standalone chart's
 * rights in the first two.
 */
async function propagator(controlPlane: string) {
  const namespaces = ["a", "b", "c"].map((suffix) => `${controlPlane}-${suffix}`);
  const user = accountOf("fission-propagator", controlPlane);
  for (const name of [controlPlane, ...namespaces])
    await cluster.kube.create(Namespaces, { metadata: { name } });
  const rights = namespaces.slice(0, 2).map((namespace) => standaloneAccess(controlPlane, namespace));
  for (const object of [...rights[0]!.home, ...rights.flatMap(({ listed }) => listed)])
    await cluster.kube.apply(object);
  await eventually(async () =>
    expect(
      await isAuthorized(cluster.kube, user, { verb: "list", resource: "secrets", namespace: namespaces[1] }),
    ).toBe(true),
  );

  const direct = await loadKubeconfig([summary.kubeconfig]);
  const relay = await startTcpProxy(Number(new URL(direct.server).port));
  const transport = new Http2Transport(
    { ...direct, server: `https://127.0.0.1:${relay.port}` },
    { pingEveryMs: 500, deadlineMs: 5000 },
  );
  const faults: { before?: (request: HttpRequest) => Promise<HttpRequest | void> | HttpRequest | void } = {};
  const kube = new KubeClient({
    close: () => transport.close(),
    send: async (original, pool) => {
      const request = (await faults.before?.(original)) ?? original;
      return transport.send({ ...request, headers: { ...request.headers, "impersonate-user": user } }, pool);
    },
  });

  const [stop, metrics] = [linkedAbortController(), new Metrics()];
  const base = { kube, log, signal: stop.signal, controlPlane };
  const tenants = new TenantSet({
    ...base,
    source: { mode: "static", namespaces: [], placement: {} },
    defaults: {},
    authEnabled: true,
  });
  const scraped = await listen(
    { host: "127.0.0.1", port: 0 },
    (_, response) => metrics.send(response, "all"),
    log,
  );
  onTestFinished(async () => {
    stop.abort();
    await setImmediate();
    kube.close();
    relay.close();
    await scraped.close(0);
  });
  (
    await startPropagator(
      { ...base, tenants, metrics, addresses: clusterResolver },
      { namespaces, isAlone: true },
    )
  ).onStartedLeading?.(stop.signal);

  const shows = (line: string) =>
    eventually(async () =>
      expect((await request(`http://127.0.0.1:${scraped.port}`, "/")).text.split("\n")).toContain(line),
    );
  const ends = (name: string) => namespaces.map((namespace) => ({ namespace, name })) as [Ref, Ref, Ref];
  return { faults, relay, shows, ends, stopped: stop.signal };
}

const isWriteTo = ({ method, target }: HttpRequest, { namespace, name }: Ref) =>
  method === "PATCH" && target.includes(`/${namespace}/secrets/${name}`);

test.each(["withdraws", "is replaced"])(
  "29: a target that %s between the propagator's read and its write is not written",
  async (how) => {
    const { faults, ends } = await propagator(`raced-${how[0]}`);
    const [[source, target], [, witness]] = [ends("db"), ends("witness")];
    await link(source, target, witness);
    let raced = false;
    faults.before = async (request) => {
      if (raced || !isWriteTo(request, target)) return;
      if (how === "withdraws")
        await annotate(target, Object.fromEntries(Object.keys(asking(source)).map((key) => [key, null])));
      else await cluster.kube.delete(Secrets, target).then(() => create(target, {}, "first"));
      raced = true;
    };
    await rotate(source, "second");
    await eventually(() => expect(raced).toBe(true));
    await rotate(source, "third").then(() => arrives(witness, "third"));
    expect(await passwordOf(target)).toBe("first");
  },
);

test("a rotation after a revocation is not copied, even if the watch reports the revocation last", async () => {
  const { faults, relay, ends, stopped } = await propagator("overtaken");
  const [[source, target], [, witness]] = [ends("db"), ends("witness")];
  await link(source, witness);
  await cluster.kube.create(Propagations, {
    metadata: source,
    spec: { secretRef: { name: "db" }, propagateTo: [{ secretRef: target }] },
  });
  await create(target, asking(source)).then(() => arrives(target, "first"));

  faults.before = (request) => (/propagations\?/.test(request.target) ? whenAborted(stopped) : undefined);
  relay.partition();
  await cluster.kube.delete(Propagations, source);
  await rotate(source, "second");
  relay.restore();
  await arrives(witness, "second");
  await rotate(source, "third").then(() => arrives(witness, "third"));
  expect(await passwordOf(target)).toBe("first");
});

test("a rotation after a label was removed is not copied, even if the watch reports that last", async () => {
  const { faults, relay, ends, stopped } = await propagator("relabelled");
  const [[source, target], [, witness]] = [ends("db"), ends("witness")];
  const tenants = { matchLabels: { tier: "gold" } };
  await link(source, witness);
  await cluster.kubectl(`label namespace ${target.namespace} tier=gold`);
  await cluster.kube.create(Propagations, { metadata: source, spec: { secretRef: { name: "db" }, tenants } });
  await cluster.kube.create(TenantPropagations, {
    metadata: { namespace: "relabelled", name: "db" },
    spec: { source: { kind: "Secret", ...source }, tenants },
  });
  await eventually(() => arrives(target, "first"));

  faults.before = ({ target }) => (/namespaces\?.*watch=/.test(target) ? whenAborted(stopped) : undefined);
  relay.partition();
  await cluster.kubectl(`label namespace ${target.namespace} tier-`);
  await rotate(source, "second");
  relay.restore();
  await arrives(witness, "second");
  await rotate(source, "third").then(() => arrives(witness, "third"));
  expect(await passwordOf(target)).toBe("first");
});

test("a rotation is not copied if consent is revoked while the data is being read", async () => {
  const { faults, ends, shows } = await propagator("midway");
  const [source, target] = ends("db");
  await create(source, {}, "first");
  await cluster.kube.create(Propagations, {
    metadata: source,
    spec: { secretRef: { name: "db" }, propagateTo: [{ secretRef: target }] },
  });
  await create(target, asking(source)).then(() => arrives(target, "first"));

  const listsTarget = async () => (await cluster.kube.get(Propagations, source))!.status!.targets!.length > 0;
  await cluster.waitForReason(Propagations, source, "Synced");
  faults.before = async (request) => {
    if (request.method || !request.target.endsWith("/midway-a/secrets/db")) return;
    await cluster.kube.patch(Propagations, source, { spec: { propagateTo: [] } });
    // The status shows that the propagator has seen the change.
    await eventually(async () => expect(await listsTarget()).toBe(false));
  };
  await rotate(source, "second");
  await shows('cladding_propagation_links{state="Revoked"} 1');
  expect(await passwordOf(target)).toBe("first");
});

test.each(["closes", "goes silent", "has expired"])(
  "30: a watch that %s is reported as stalled, and the changes that it missed are copied later",
  async (how) => {
    const { faults, relay, shows, ends } = await propagator(`cut-${how[0]}`);
    const [[source, target], [doomed, orphan]] = [ends("db"), ends("doomed")];
    await link(source, target);
    await link(doomed, orphan);
    await shows("cladding_propagation_stalled_watches 1");

    faults.before = () => Promise.reject(new Error("unreachable"));
    if (how === "goes silent") relay.silence();
    else relay.partition();
    await rotate(source, "second").then(() => cluster.kube.delete(Secrets, doomed));
    await shows("cladding_propagation_stalled_watches 3");

    // An old resourceVersion makes the real API server report that the watch has expired.
    const aged = new Set<string>();
    faults.before = (request) => {
      const path = request.target.split("?")[0]!;
      if (how !== "has expired" || !request.target.includes("watch=true") || aged.has(path)) return;
      aged.add(path);
      return { ...request, target: request.target.replace(/resourceVersion=\d+/, "resourceVersion=1") };
    };
    relay.restore();
    await arrives(target, "second");
    await reported(orphan, "Stale");
    await shows("cladding_propagation_stalled_watches 1");
  },
);

test("32: a wide fan-out whose writes hang starves no other namespace, and unrelated Secrets are never read", async () => {
  const { faults, ends, stopped } = await propagator("wide");
  const [[source], [target, otherSource], [unrelated]] = [ends("wide"), ends("other"), ends("unrelated")];
  const requests: string[] = [];
  faults.before = (request) => {
    requests.push(`${request.method ?? "GET"} ${request.target}`);
    return request.method === "PATCH" && request.target.includes("/secrets/wide-")
      ? whenAborted(stopped)
      : undefined;
  };
  await create(unrelated, {}, "private");
  const targets = Array.from({ length: 100 }, (_, i) => ends(`wide-${i}`)[i % 2]!);
  await create(
    source,
    { [TO]: targets.map(({ namespace, name }) => `${namespace}/${name}`).join() },
    "first",
  );
  await Promise.all(targets.map((each) => create(each, asking(source))));
  await eventually(() =>
    expect(requests.filter((request) => request.startsWith("PATCH")).length).toBeGreaterThanOrEqual(16),
  );

  await link(otherSource, target);
  expect(requests.filter((request) => request.includes("unrelated"))).toEqual([]);
});

test("33: the propagator works where it has rights, and reports other namespaces as forbidden", async () => {
  const { ends, shows } = await propagator("partial");
  const [source, target, closed] = ends("db");
  await link(source, target);
  const [, hopeful] = ends("hopeful");
  await create(closed, granting(hopeful), "first");
  await create(hopeful, asking(closed));
  expect(await reported(hopeful, "Forbidden")).toContain("no rights in namespace partial-c");
  await shows('cladding_propagation_links{state="Forbidden"} 1');

  await cluster.kube.create(Propagations, {
    metadata: source,
    spec: { secretRef: { name: "db" }, propagateTo: [{ secretRef: closed }] },
  });
  expect(await cluster.waitForReason(Propagations, source, "TargetsBehind")).toContain(
    "partial-c/db is Forbidden",
  );
  for (const object of standaloneAccess("partial", closed.namespace).listed) await cluster.kube.apply(object);
  await arrives(hopeful, "first");
});

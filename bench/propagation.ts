/** Measures the speed of Secret propagation, and the propagator's memory. */

import { SECOND, linkedAbortController, sleepOrAbort } from "../src/base/time.ts";
import { silentLogger as log } from "../src/base/log.ts";
import { Informer } from "../src/kube/informer.ts";
import { Secrets } from "../src/kube/kinds.ts";
import { keyOf, refOf, secretValue, type Ref } from "../src/kube/objects.ts";
import { grantKey } from "../src/propagation/consent-annotations.ts";
import { startLocal, stopLocal, TestCluster } from "../test/support/cluster.ts";

import { inParallel } from "../test/support/load.ts";
import { auditLog, heapOf, metricsOf, writesIn } from "../test/support/observe.ts";
import { asking, SECRET_MARK, secretsOn } from "../test/support/secrets.ts";
import { median, rounded, timed, type Benchmark, type Row } from "./report.ts";

const TENANTS = Array.from({ length: 1000 }, (_, i) => `team-${i}`);
const NAMESPACES = TENANTS.slice(0, 20);
const UNRELATED = 10_000;

/** The number of concurrent writes that the propagator sends for one source. */
const CONCURRENCY = 16;

const refsAcrossNamespaces = (name: string, count: number): Ref[] =>
  Array.from({ length: count }, (_, i) => ({
    namespace: NAMESPACES[i % NAMESPACES.length] ?? "",
    name: `${name}-${i}`,
  }));

/** Times rotations, each from the write of the source until a watch has shown the new value in every target. With `selector`, the source is shared with tenants. */
async function fanOut(cluster: TestCluster, dir: string, count: number, selector?: string): Promise<Row> {
  const { kube } = cluster;
  const { create, rotate } = secretsOn(kube);
  const suffix = selector === undefined ? count : `tenants-${selector.length}`;
  const [source, baselineSource] = ["source", "baseline"].map((name) => ({
    namespace: "platform",
    name: `${name}-${suffix}`,
  })) as [Ref, Ref];
  const refsNamed = (name: string) =>
    selector === undefined
      ? refsAcrossNamespaces(name, count)
      : TENANTS.map((namespace) => ({ namespace, name }));
  const [linked, copies] = [refsNamed(source.name), refsNamed(`copy-${suffix}`)];
  const stop = linkedAbortController();
  const informer = new Informer({ kube, log, signal: stop.signal, kind: Secrets });
  let awaited: { password: string; missing: Set<string>; done: () => void } | undefined;
  for (const { namespace } of linked) informer.open(namespace);
  informer.onChange(({ object }) => {
    if (secretValue(object, "password")?.toString() === awaited?.password)
      awaited?.missing.delete(keyOf(refOf(object)));
    if (awaited?.missing.size === 0) awaited.done();
  });
  const until = (targets: Ref[], password: string, work: () => Promise<unknown>) =>
    timed(() =>
      Promise.all([
        new Promise<void>(
          (done) =>
            (awaited = { password: SECRET_MARK + password, missing: new Set(targets.map(keyOf)), done }),
        ),
        work(),
      ]),
    );

  const grants: Record<string, string> = {};
  for (const target of selector === undefined ? linked : []) grants[grantKey(target, grants)] = keyOf(target);
  await inParallel(copies, CONCURRENCY, (each) => create(each, {}, "first"));
  await create(baselineSource, grants, "first").then(() => create(source, grants, "first"));
  await until(linked, "first", () =>
    selector === undefined
      ? inParallel(linked, CONCURRENCY, (each) => create(each, asking(source)))
      : cluster.clad(`secret share -n platform ${source.name} --nowait --to-tenants=${selector}`),
  );
  await sleepOrAbort(3 * SECOND + 10 * count);

  const [propagated, direct]: [number[], number[]] = [[], []];
  for (let round = 0; round < (count > 1 ? 7 : 41); round++) {
    const password = `round-${round}`;
    direct.push(
      await until(copies, password, () =>
        rotate(baselineSource, password).then(() =>
          inParallel(copies, CONCURRENCY, (each) => rotate(each, password)),
        ),
      ),
    );
    await sleepOrAbort(100);
    propagated.push(await until(linked, password, () => rotate(source, password)));
    await sleepOrAbort(100);
  }
  stop.abort();
  await sleepOrAbort(2 * SECOND);
  const settledAt = new Date();
  await sleepOrAbort(10 * SECOND);
  return {
    case: `1 source to ${count}${selector === undefined ? "" : ` tenants, ${selector ? "by a label" : "all"}`}`,
    measured: `${rounded(median(propagated))} ms`,
    baseline: `${rounded(median(direct))} ms`,
    ratio: rounded(median(propagated) / median(direct)),
    "writes when settled": writesIn(auditLog(dir, settledAt)).length,
  };
}

/**
 * Measures the memory that unrelated Secrets add. Half of them repeat their data in an annotation, as after
 * `kubectl apply`.
 */
async function memory(cluster: TestCluster): Promise<Row[]> {
  const measure = async () => {
    // V8 returns freed pages to the system only after it has been idle for a while.
    await sleepOrAbort(30 * SECOND);
    // Buffers are freed a moment after the collection that the first scrape causes.
    await metricsOf(cluster, "propagator").then(() => sleepOrAbort(SECOND));
    const metrics = await metricsOf(cluster, "propagator");
    return { heap: heapOf(metrics), resident: metrics.get("process_resident_memory_bytes") ?? NaN };
  };
  const before = await measure();
  const data = { blob: Buffer.alloc(10 * 1024).toString("base64") };
  const applied = { "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify({ data }) };
  await inParallel(refsAcrossNamespaces("unrelated", UNRELATED), CONCURRENCY, (ref, i) =>
    cluster.kube.create(Secrets, { metadata: { ...ref, annotations: i % 2 ? applied : {} }, data }),
  );
  const watched = await measure();
  await cluster.restart(["propagator"]);
  const listed = await measure();
  const mib = (bytes: number) => `${rounded(bytes / 2 ** 20)} MiB`;
  return Object.entries({ "after creation": watched, "after a restart": listed }).flatMap(([when, after]) =>
    (["heap", "resident"] as const).map((kind) => ({
      case: `${UNRELATED} unrelated, ${when}: ${kind}`,
      measured: `+${mib(after[kind] - before[kind])}`,
      baseline: mib(before[kind]),
      ratio: "",
      "writes when settled": "",
    })),
  );
}

export const propagation: Benchmark = {
  summary:
    "a Secret rotation to many targets, compared with direct writes, and the memory that unrelated Secrets use",
  async run(dir) {
    const cluster = await TestCluster.connect(
      await startLocal(dir, "--empty --audit --propagation-namespace platform"),
    );
    try {
      await Promise.all(NAMESPACES.map((name) => cluster.tenant(name)));
      await cluster.restart(["propagator"], { NODE_OPTIONS: "--expose-gc" });
      const memoryRows = await memory(cluster);
      const rows = [];
      for (const count of [1, 100, 1000]) rows.push(await fanOut(cluster, dir, count));
      await inParallel(TENANTS.slice(NAMESPACES.length), 16, (name) => cluster.tenant(name));
      for (const selector of ["", "tier!=free"])
        rows.push(await fanOut(cluster, dir, TENANTS.length, selector));
      return [...rows, ...memoryRows];
    } finally {
      cluster.kube.close();
      await stopLocal(dir);
    }
  },
};

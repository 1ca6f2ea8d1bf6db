import fc from "fast-check";
import { expect, test } from "vitest";
import { silentLogger } from "../base/log.ts";
import { Cache } from "../kube/cache.ts";
import { functionOf, portOf, stateOf, type FunctionPod } from "./function-pods.ts";
import { Annotation, Label, WORKER_PREFIX } from "./names.ts";
import { PodCache } from "./pod-cache.ts";
import { splitWorkerName, withWorkerName } from "./worker-protocol.ts";
import { asWorker, workersOf } from "./workers.ts";

const recordFor = (fn: string) => ({
  labels: { [Label.functionName]: fn, [Label.served]: "true" },
  annotations: { [Annotation.port]: "4000" },
});
const worker = (id: string) => ({ [WORKER_PREFIX + id]: JSON.stringify(recordFor(`f-${id}`)) });

function packedPod(annotations: object, { uid = "uid", resourceVersion = "1" } = {}) {
  const labels = { [Label.executorType]: "poolmgr", [Label.shared]: "true", [Label.served]: "true" };
  const own = { [Annotation.group]: "none", [Annotation.specializedFor]: "uid/container" };
  return {
    metadata: {
      namespace: "shop",
      name: "pod",
      uid,
      resourceVersion,
      labels,
      annotations: { ...own, ...annotations },
    },
    status: { containerStatuses: [{ containerID: "container", state: { running: {} } }] },
  } as unknown as FunctionPod;
}

test("a worker has its own function and port, and stops serving when its pod drains or has been restored", () => {
  const [serving] = workersOf(packedPod(worker("a")));
  expect([stateOf(serving!), functionOf(serving!), portOf(serving!)]).toEqual([
    "serving",
    { namespace: "shop", name: "f-a" },
    4000,
  ]);
  expect(workersOf(packedPod({ ...worker("a"), [Annotation.drainUntil]: "2030" })).map(stateOf)).toEqual([
    "draining",
  ]);
  expect(workersOf(packedPod(worker("a"), { uid: "restored" })).map(stateOf)).toEqual(["void"]);
});

test("whatever a tenant writes into a record, reading it does not throw", () => {
  const value = fc.oneof(
    fc.string(),
    fc.json(),
    fc.record({ labels: fc.jsonValue(), annotations: fc.jsonValue() }).map((each) => JSON.stringify(each)),
  );
  const property = fc.property(value, (text) => {
    const workers = workersOf(packedPod({ [`${WORKER_PREFIX}a`]: text }));
    expect(workers.map(stateOf)).not.toContain("serving");
  });
  fc.assert(property, { seed: 25 });
});

test("the cache reports only the worker that has changed, and keeps an assumed one until its pod ends", () => {
  const informer = new Cache<FunctionPod>();
  const [cache, events] = [new PodCache(informer as never, silentLogger), [] as string[]];
  const apply = (resourceVersion: string, annotations: object) => {
    events.length = 0;
    informer.applyWatchEvent(packedPod(annotations, { resourceVersion }), false);
    return events;
  };
  cache.onChange(({ object, deleted }) => events.push(`${deleted ? "-" : "+"}${object.metadata.name}`));
  expect(apply("1", worker("a"))).toEqual(["+pod", "+pod/a"]);
  cache.assume(asWorker(packedPod({}), "c", recordFor("f-c")));
  expect(apply("2", { ...worker("a"), ...worker("b") })).toEqual(["+pod", "+pod/b"]);
  expect(apply("3", worker("b"))).toEqual(["+pod", "-pod/a"]);
  expect(apply("4", { ...worker("b"), [Annotation.drainUntil]: "2030" })).toEqual([
    "+pod",
    "+pod/b",
    "-pod/c",
  ]);
});

test("a line with a worker's name gives the line back, and a JSON line stays JSON", () => {
  const line = fc.oneof(
    fc.string(),
    fc.dictionary(fc.string(), fc.integer()).map((each) => JSON.stringify(each)),
  );
  const property = fc.property(line, (text) => {
    expect(splitWorkerName(withWorkerName(text, "cart.0a1b2c"))).toEqual({ name: "cart.0a1b2c", text });
  });
  fc.assert(property, { seed: 25 });
  expect(JSON.parse(withWorkerName('{"level":30}', "cart.0a1b2c"))).toEqual({
    claddingWorker: "cart.0a1b2c",
    level: 30,
  });
});

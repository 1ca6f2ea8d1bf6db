/** Faults that a real API server cannot be made to show on demand. */
import { PassThrough, Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { eventually } from "../../test/support/eventually.ts";
import { jsonLogger, silentLogger } from "../base/log.ts";
import { sleepOrAbort } from "../base/time.ts";
import { KubeClient } from "./client.ts";
import { Informer } from "./informer.ts";
import { ConfigMaps } from "./kinds.ts";
import { listAndWatch } from "./reflector.ts";

const object = (name: string, version: number) => ({
  metadata: { namespace: "ns", name, uid: name, resourceVersion: String(version) },
});
const list = (version: number, ...items: object[]) => [
  { metadata: { resourceVersion: String(version) }, items },
];

/** Gives the answers in order, each as JSON lines or a status, and then keeps a watch open. */
function scripted(answers: (object[] | number)[]) {
  const calls: URLSearchParams[] = [];
  const kube = new KubeClient({
    close: () => undefined,
    send({ target }) {
      const answer = answers[calls.push(new URLSearchParams(target.split("?")[1])) - 1];
      const lines = Array.isArray(answer)
        ? answer.map((each) => Buffer.from(`${JSON.stringify(each)}\n`))
        : [];
      const body = answer === undefined ? new PassThrough() : Readable.from(lines, { objectMode: false });
      return Promise.resolve({ status: typeof answer === "number" ? answer : 200, headers: {}, body });
    },
  });
  return { kube, calls };
}

function following(answers: (object[] | number)[], log = silentLogger) {
  const { kube, calls } = scripted(answers);
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const informer = new Informer({ kube, log, signal: stop.signal, kind: ConfigMaps }).open("ns");
  const steps = () =>
    calls.map((query) => (query.has("watch") ? `watch ${query.get("resourceVersion")}` : "list"));
  return { informer, steps, names: () => informer.all().map(({ metadata }) => metadata.name) };
}

test("a watch resumes from a bookmark, and after an error, without listing again", async () => {
  const { steps, names } = following([
    list(5, object("a", 4)),
    [{ type: "BOOKMARK", object: { metadata: { resourceVersion: "9" } } }],
    500,
  ]);
  await eventually(() => expect(steps()).toEqual(["list", "watch 5", "watch 9", "watch 9"]));
  expect(names()).toEqual(["a"]);
});

test.each([[410], [[{ type: "ERROR", object: { code: 410 } }]]])(
  "410 leads to a new list, which shows what was deleted",
  async (gone) => {
    const { steps, names } = following([list(5, object("a", 4)), gone, list(20, object("b", 19))]);
    await eventually(() => expect(steps()).toEqual(["list", "watch 5", "list", "watch 20"]));
    expect(names()).toEqual(["b"]);
  },
);

test("from a 410 until the new list, the informer does not report itself healthy", async () => {
  const { informer } = following([
    list(5, object("a", 4)),
    [{ type: "ERROR", object: { code: 410 } }],
    list(20),
  ]);
  const states: unknown[] = [];
  informer.onChange(({ deleted }) => deleted && states.push(informer.errorIn("ns")));
  await eventually(() => expect(states).toMatchObject([{ status: 410 }]));
  await eventually(() => expect(informer.errorIn("ns")).toBeUndefined());
});

test("a refused list leaves the namespace unsynced, and is tried again", async () => {
  const { informer } = following([403, list(5)]);
  const states: unknown[] = [];
  informer.onSyncChange((namespace) =>
    states.push([informer.isSynced(namespace), Boolean(informer.errorIn(namespace))]),
  );
  await eventually(() =>
    expect(states).toEqual([
      [false, true],
      [true, false],
    ]),
  );
});

test("a server that closes every watch is not hammered", async () => {
  const { steps } = following([list(5), ...Array.from({ length: 1000 }, () => [])]);
  await sleepOrAbort(1000);
  expect(steps().length).toBeLessThan(8);
});

test("a page that is too large to read is asked for in smaller ones", async () => {
  const { kube, calls } = scripted([[{ filler: "x".repeat(33 * 2 ** 20) }], list(5, object("a", 4))]);
  expect((await kube.list(ConfigMaps)).items).toHaveLength(1);
  expect(calls.map((query) => query.get("limit"))).toEqual(["500", "63"]);
});

test("a listener or an index that throws is logged, and stops neither the sync nor the others", async () => {
  const lines: string[] = [];
  const { informer, names } = following(
    [list(5, object("a", 3), object("b", 4)), [{ type: "MODIFIED", object: object("a", 6) }]],
    jsonLogger((line) => lines.push(line)),
  );
  const fail = (what: string): never => {
    throw new Error(what);
  };
  const heard: string[] = [];
  const byVersion = informer.index(({ metadata: { resourceVersion } }) =>
    resourceVersion === "3" ? fail("in an index") : [resourceVersion],
  );
  informer.onChange(() => fail("in a listener"));
  informer.onChange(({ object }) => heard.push(object.metadata.name));
  informer.onSyncChange(() => fail("on sync"));
  informer.onSyncChange(() => heard.push("synced"));

  await eventually(() => expect(heard).toEqual(["a", "b", "synced", "a"]));
  expect([informer.isSynced("ns"), names(), byVersion("6").length]).toEqual([true, ["a", "b"], 1]);
  informer.onChange(() => fail("when added"));
  for (const what of ["in an index", "in a listener", "on sync", "when added"])
    expect(lines.join("")).toContain(`"kind":"ConfigMap","error":"${what}"`);
});

test("a list that the sink could not take is read again", async () => {
  const { kube } = scripted([list(5, object("a", 4)), list(6, object("a", 4))]);
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const replace = vi.fn().mockImplementationOnce(() => JSON.parse("") as unknown);
  void listAndWatch({ kube, kind: ConfigMaps }, { replace, change: vi.fn(), health: vi.fn() }, stop.signal);
  await eventually(() => expect(replace).toHaveBeenCalledTimes(2));
});

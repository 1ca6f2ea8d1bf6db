import { expect, onTestFinished, test } from "vitest";
import { Ledger } from "../../src/api/ledger.ts";
import { ROUTE_RECORDS } from "../../src/api/records.ts";
import { silentLogger } from "../../src/base/log.ts";
import { childController } from "../../src/base/time.ts";
import { ConfigMaps, manifest, Namespaces } from "../../src/kube/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { range } from "../support/load.ts";

const { kube } = cluster;

async function ledgerIn(namespace: string) {
  const stop = childController();
  const { signal } = stop;
  onTestFinished(() => stop.abort());
  await kube.apply(manifest(Namespaces, { metadata: { name: namespace } }));
  const ledger = new Ledger({ kube, log: silentLogger, signal, controlPlane: namespace }, ROUTE_RECORDS);
  await ledger.informer.whenSynced();
  return {
    ledger,
    signal,
    entries: async () =>
      (await kube.list(ConfigMaps, { namespace, labelSelector: "cladding.dev/ledger" })).items,
  };
}

test("a record larger than a ConfigMap is kept in parts, which go again when it shrinks", async () => {
  const { ledger, signal, entries } = await ledgerIn("ledger-large");
  const record = Object.fromEntries(range(0, 3000).map((i) => [String(i).padEnd(500, "x"), i]));
  await ledger.write("a", record, signal);
  expect((await ledgerIn("ledger-large")).ledger.read("a")).toEqual(record);
  await ledger.write("a", { one: 1 }, signal);
  expect(await entries()).toHaveLength(1);
});

test("a restored entry is merged with ours, and one that is damaged or of a later format is left alone", async () => {
  const { ledger, signal, entries } = await ledgerIn("ledger-mixed");
  await ledger.write("a", { old: 9, new: 9 }, signal);
  const labels = { "cladding.dev/ledger": "routes", "cladding.dev/tenant": "a" };
  const others = { later: ["2", '{"old":0}'], damaged: ["1", "{"], restored: ["1", '{"old":1}'] };
  for (const [name, [format = "", record = ""]] of Object.entries(others))
    await kube.create(ConfigMaps, {
      metadata: { namespace: "ledger-mixed", name, labels },
      data: { format, record },
    });
  await eventually(() => expect(ledger.read("a")).toEqual({ old: 1, new: 9 }));

  await ledger.write("a", undefined, signal);
  expect((await entries()).map(({ metadata }) => metadata.name)).toEqual(["damaged", "later"]);
});

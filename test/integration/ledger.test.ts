/** Tests the ledger, which stores records in ConfigMaps, against a real API server. */

import { expect, onTestFinished, test, vi } from "vitest";
import { Identities } from "../../src/api/identities.ts";
import { Ledger } from "../../src/api/ledger.ts";
import { ROUTE_RECORDS } from "../../src/api/ledger-records.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { ConfigMaps, manifest, Namespaces } from "../../src/kube/kinds.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { range } from "../support/load.ts";

const { kube } = cluster;

async function ledgerIn(namespace: string) {
  const stop = linkedAbortController();
  const { signal } = stop;
  onTestFinished(() => stop.abort());
  await kube.apply(manifest(Namespaces, { metadata: { name: namespace } }));
  const deps = { kube, log: silentLogger, signal, controlPlane: namespace };
  const identities = new Identities(deps);
  const ledger = new Ledger({ ...deps, tenants: { identities } }, ROUTE_RECORDS);
  await identities.ledger.informer.whenSynced();
  await ledger.informer.whenSynced();
  return {
    ledger,
    identities,
    signal,
    entries: async () =>
      (await kube.list(ConfigMaps, { namespace, labelSelector: "cladding.dev/ledger" })).items,
  };
}

test("a record larger than a ConfigMap is stored in parts, which are deleted when it shrinks", async () => {
  const { ledger, signal, entries } = await ledgerIn("ledger-large");
  const record = Object.fromEntries(range(0, 3000).map((i) => [String(i).padEnd(500, "x"), i]));
  await ledger.write("a", record, signal);
  expect((await ledgerIn("ledger-large")).ledger.read("a")).toEqual(record);
  await ledger.write("a", { one: 1 }, signal);
  expect(await entries()).toHaveLength(1);
});

test("a read sees the last write at once, even a removal that the watch has not delivered", async () => {
  const { ledger, signal } = await ledgerIn("ledger-own-writes");
  await ledger.write("a", { one: 1 }, signal);
  const deletion = vi.spyOn(kube, "delete").mockResolvedValueOnce(true);
  onTestFinished(() => deletion.mockRestore());
  await ledger.write("a", undefined, signal);
  expect(ledger.read("a")).toBeUndefined();
  await ledger.write("a", { two: 2 }, signal);
  expect(ledger.read("a")).toEqual({ two: 2 });
});

test("a restored entry is merged with the existing one, and a damaged entry or one of a later format is ignored", async () => {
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

test("a new tenant with a reused name neither reads nor replaces the first tenant's record, which is intact when that tenant returns", async () => {
  const { ledger, identities, signal } = await ledgerIn("ledger-reused");
  const serve = (uid: string, tenants: string[] = []) =>
    identities.change("a", (identity) => identity.withNamespace(uid, tenants), signal);
  await ledger.write("a", { first: 1 }, signal);
  await serve("one");
  expect(ledger.read("a")).toEqual({ first: 1 });

  await serve("two");
  expect(ledger.read("a")).toBeUndefined();
  await ledger.write("a", { second: 2 }, signal);
  expect(ledger.read("a")).toEqual({ second: 2 });

  await serve("three", identities.of("a").former);
  expect(ledger.read("a")).toEqual({ first: 1 });
});

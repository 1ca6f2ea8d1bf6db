import fc from "fast-check";
import { expect, test } from "vitest";
import { grantsIn, withoutGrants } from "./grants.ts";
import { grantsArchives, Identity, IDENTITY_RECORDS } from "./identities.ts";

const LEGACY_ARCHIVE = "0b7e3f4c-5f0e-4d3b-9a55-3f6f2f1c8e10";

/** Serves a Namespace that holds this id, as the tenant controller does. */
function serve(identity: Identity, uid: string, id: string): Identity {
  const served = identity.withNamespace(uid, identity.tenantsMatching(uid, [id]));
  return served.with(({ ids }, key) => key === served.latest && { ids: [...ids, id] });
}

test("whichever teams have a name in turn, each has its own keys, archives and consents, and always the same", () => {
  const limiter = fc.array(fc.record({ team: fc.nat(3), idComesLate: fc.boolean() }), { maxLength: 12 });
  const property = fc.property(limiter, (all) => {
    let identity = new Identity();
    const stored = [{ team: all[0]?.team, archive: LEGACY_ARCHIVE, date: undefined as string | undefined }];
    const scopes = new Map<number, string>();
    const store = (team: number) => {
      const date = new Date(identity.record[identity.latest!]!.since).toISOString();
      stored.push({ team, archive: identity.newArchiveName(), date });
    };
    for (const [turn, { team, idComesLate }] of all.entries()) {
      if (idComesLate) {
        identity = serve(identity, `uid-${turn}`, `interim-${turn}`);
        store(team);
      }
      identity = serve(identity, `uid-${turn}`, `id-${team}`);
      store(team);

      if (!scopes.has(team)) scopes.set(team, identity.keyScope("shop"));
      expect(identity.keyScope("shop")).toBe(scopes.get(team));
      expect(new Set(scopes.values()).size).toBe(scopes.size);
      expect(identity.keyScope("shop") === "shop").toBe(team === all[0]!.team);
      for (const { team: owner, archive, date } of stored) {
        expect(archive).toMatch(/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/);
        expect([identity.hasArchive(archive), identity.wasCurrentAt(date)]).toEqual([
          owner === team,
          owner === team,
        ]);
      }
    }
  });
  fc.assert(property, { seed: 19 });
});

test("a Namespace that was served before the ledger came back is not the first tenant, unless it has that one's id", () => {
  const saved = { aaaaaaaaaaaa: { at: 1, since: 1, uid: "lost", ids: ["old"] } };
  const early = serve(new Identity(), "here", "new").record;
  for (const record of [IDENTITY_RECORDS.merge(saved, early), IDENTITY_RECORDS.merge(early, saved)]) {
    const identity = new Identity(record);
    expect(identity.hasArchive(LEGACY_ARCHIVE)).toBe(false);
    expect(serve(identity, "here", "forged").keyScope("shop")).not.toBe("shop");
    expect(serve(identity, "here", "old").keyScope("shop")).toBe("shop");
  }
});

test("the keys of a purged tenant never come back, not even in its own Namespace", () => {
  const purged = serve(new Identity(), "uid", "id").with(() => ({ purge: "done" }));
  expect(serve(purged, "uid", "id").keyScope("shop")).not.toBe("shop");
});

test("archivesOf names one tenant of a name", () => {
  const identity = serve(serve(new Identity(), "a", "a"), "b", "b");
  const granted = (item: string) => identity.tenants.map(grantsArchives([item], "shop", identity));
  expect(["shop", `shop/${identity.current}`, "shop/000000000000", "other"].map(granted)).toEqual([
    [true, false],
    [false, true],
    [false, false],
    [false, false],
  ]);
});

test("any grants can be withheld, and the rest of the spec stays", () => {
  const spec = {
    namespace: "shop",
    functionNamespace: "shop-pods",
    budget: { functionPods: 3 },
    routes: [{ host: "shop.example" }, { pathPrefix: "/shop/" }],
    archivesOf: ["a", "b"],
    allow: { catchAllRoutes: true, metadataService: false, brokers: ["a:1", "b:1"] },
  };
  const all = grantsIn(spec);
  expect(all).toHaveLength(8);
  const property = fc.property(fc.subarray(all), (withheld) => {
    const applied = withoutGrants(spec, withheld);
    expect(grantsIn(applied)).toEqual(all.filter((grant) => !withheld.includes(grant)));
    expect(applied).toMatchObject({ budget: spec.budget, allow: { metadataService: false } });
  });
  fc.assert(property, { seed: 19 });
});

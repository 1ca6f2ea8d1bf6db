/**
 * Tests storagesvc on a real S3 server. The archives of other test files stay on the volume, so this pruner
 * cannot delete them.
 */

import { randomBytes } from "node:crypto";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { FissionTenants, Packages } from "../../src/api/kinds.ts";
import { recordIn } from "../../src/api/ledger.ts";
import { accountName, AUTH_SECRET, Label } from "../../src/api/names.ts";
import { archiveUrl } from "../../src/api/protocol.ts";
import { ARCHIVE_RECORDS } from "../../src/api/ledger-records.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import type { Signer } from "../../src/auth/sign.ts";
import { sha256 } from "../../src/base/data.ts";
import { ClusterRoleBindings, ConfigMaps, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { findMinio, s3Variables, startMinio, type Minio } from "../support/minio.ts";
import { auditLog, metricsOf, writesIn } from "../support/observe.ts";
import { namesOn } from "../support/reused-name.ts";
import { storageClient } from "../support/storage/service.ts";

const { kube } = cluster;
const storage = storageClient(summary.storage);
const program = await findMinio();

const [SHOP, LEFT, BEQUEATHS, RESTORED] = ["s3-shop", "s3-left", "s3-bequeaths", "s3-restored"] as const;
let master: Buffer;
const as = (namespace?: string): Signer => ({ key: deriveKey(master, "storagesvc", namespace), namespace });

const settle = (variables: Record<string, string>) => cluster.restart(["storagesvc"], variables);
/** This uses the list, because a request for the archive itself would end its quarantine. */
const stored = () => storage.list(as());

async function entryOf(tenant: string, id: string) {
  const labelSelector = `${Label.ledger}=archives,${Label.tenant}=${tenant}`;
  const { items } = await kube.list(ConfigMaps, { namespace: "cladding", labelSelector });
  return items
    .map((item) => recordIn(item, ARCHIVE_RECORDS) ?? {})
    .reduce((a, b) => ARCHIVE_RECORDS.merge(a, b), {})[basename(id)];
}

const reaches = (tenant: string, id: string, state: string) =>
  eventually(async () => {
    const entry = await entryOf(tenant, id);
    expect(entry?.state).toBe(state);
    return entry!;
  });

/**
 * Creates a Package with a URL that points to the bucket, as Fission's CLI wrote. No Function uses it, so
 * nothing fetches it.
 */
function refer(namespace: string, id: string) {
  const deployment = { url: `https://bucket.invalid/${id}` };
  const metadata = { namespace, name: basename(id) };
  return kube.create(Packages, { metadata, spec: { environment: { name: "node" }, deployment } });
}

const forsake = (namespace: string, id: string) => kube.delete(Packages, { namespace, name: basename(id) });

async function usedArchive(tenant: string): Promise<string> {
  const id = await storage.upload(as(tenant));
  await refer(tenant, id);
  await reaches(tenant, id, "used");
  return id;
}

async function quarantinedArchive(tenant: string): Promise<string> {
  const id = await usedArchive(tenant);
  await forsake(tenant, id);
  await reaches(tenant, id, "quarantined");
  return id;
}

async function rounds(count: number, result = "complete"): Promise<void> {
  const done = async () =>
    (await metricsOf(cluster, "storagesvc")).get(`cladding_prune_rounds_total{result="${result}"}`)!;
  const before = await done();
  await eventually(async () => expect(await done()).toBeGreaterThanOrEqual(before + count));
}

describe.skipIf(!program)("on S3", () => {
  let minio: Minio;

  beforeAll(async () => {
    const secret = await kube.get(Secrets, { namespace: "cladding", name: AUTH_SECRET });
    master = Buffer.from(secret!.data!.secret!, "base64");
    minio = await startMinio(program!, join(files.dir, "s3"));
    await settle({ ...s3Variables(minio, "archives"), PRUNE_INTERVAL: "1s" });
    await Promise.all([SHOP, LEFT, BEQUEATHS, RESTORED].map((name) => cluster.tenant(name)));
    await cluster.environment(SHOP);
  });

  afterAll(async () => {
    await settle({ CLADDING_STORAGE_TYPE: "local", PRUNE_INTERVAL: "", CLADDING_PRUNE_QUARANTINE: "" });
    await Promise.all([SHOP, LEFT, BEQUEATHS, RESTORED].map((name) => cluster.dropTenant(name)));
    await minio.stop();
  });

  test("code that the CLI uploads is run by a function's pod", async () => {
    const code = files.file(
      "large.js",
      `${functionReturning("from S3")}\n// ${randomBytes(200_000).toString("hex")}`,
    );
    await cluster.clad(`fn create -n ${SHOP} --name large --env node --url /${SHOP}/large --code`, code);
    await cluster.waitForResponse(`/${SHOP}/large`, "from S3");
    expect(await stored()).toEqual([expect.stringMatching(`^code/_tenant_/${SHOP}/`)]);
  });

  test("an upload without a tenant can be read once a Package has its SHA-256", async () => {
    const code = functionReturning("unscoped");
    const url = archiveUrl("cladding", await storage.upload(as(), code));
    const ref = { namespace: SHOP, name: "stock" };
    const path = await cluster.deploy(SHOP, ref.name, "// to be replaced");
    await kube.patch(Packages, ref, { spec: { deployment: { literal: null, url } } });
    await cluster.waitForReason(Packages, ref, "ArchiveMissing");
    await kube.patch(Packages, ref, {
      spec: { deployment: { checksum: { type: "sha256", sum: sha256(code) } } },
    });
    await cluster.waitForResponse(path, "unscoped");
  });

  test("a request or a Package ends a quarantine, and the pruner writes nothing when nothing changes", async () => {
    const id = await quarantinedArchive(SHOP);
    const { at } = (await entryOf(SHOP, id))!;
    expect((await storage.get(as(SHOP), id)).text).toBe("code");
    await eventually(async () => expect((await entryOf(SHOP, id))?.at).toBeGreaterThan(at));
    await reaches(SHOP, id, "quarantined");
    await refer(SHOP, id);
    await reaches(SHOP, id, "used");

    await rounds(1);
    const since = new Date();
    await rounds(2);
    const byStorage = auditLog(summary.dir, since).filter(({ user }) =>
      user.username.endsWith(accountName("storagesvc")),
    );
    expect(byStorage.map(({ verb, objectRef }) => `${verb} ${objectRef?.resource}`)).toContain(
      "list packages",
    );
    expect(writesIn(byStorage).filter((write) => write.includes("s3-"))).toEqual([]);
  });

  test("only archives that are certainly unused are deleted", async () => {
    const [due, borrowed, ofLeft, inherited, awaited] = await Promise.all([
      quarantinedArchive(SHOP),
      quarantinedArchive(SHOP),
      quarantinedArchive(LEFT),
      quarantinedArchive(BEQUEATHS),
      usedArchive(RESTORED),
    ]);
    await Promise.all([
      storage.upload(as(SHOP)),
      storage.upload(as()),
      storage.post(as(), "code", { headers: { "x-fission-auth-namespace": "s3-unknown" } }),
    ]);
    await refer(LEFT, borrowed);
    await cluster.dropTenant(LEFT);
    await cluster.changeTenant(SHOP, { archivesOf: [BEQUEATHS] });

    // The namespace is deleted and recreated, and its Packages have not been restored yet.
    const ids = await namesOn(cluster).idsOf(RESTORED);
    await kube.delete(Namespaces, clusterRef(RESTORED));
    await eventually(async () => expect(await kube.get(Namespaces, clusterRef(RESTORED))).toBeUndefined());
    await kube.create(Namespaces, { metadata: { name: RESTORED, labels: { "fission.io/enabled": "true" } } });
    await namesOn(cluster).restoreIds(ids);
    await cluster.waitForReason(FissionTenants, clusterRef(RESTORED), "IdRecorded", "Identified");
    await cluster.waitForReason(FissionTenants, clusterRef(RESTORED), "Onboarded");

    const before = await stored();
    expect(before).toEqual(expect.arrayContaining([due, borrowed, ofLeft, inherited, awaited]));
    const entry = await entryOf(SHOP, due);
    await settle({});
    await rounds(1);
    expect(await entryOf(SHOP, due)).toEqual(entry);

    await settle({ CLADDING_PRUNE_QUARANTINE: "1" });
    await rounds(3);
    expect(await stored()).toEqual(before.filter((id) => id !== due));
    const metrics = await metricsOf(cluster, "storagesvc");
    const series = [
      "cladding_pruned_archives_total",
      "cladding_pruned_bytes_total",
      'cladding_archives{state="kept"}',
    ];
    expect(series.map((name) => metrics.get(name))).toEqual([1, 4, 4]);

    await refer(RESTORED, awaited);
    await reaches(RESTORED, awaited, "used");
  });

  test("while Packages cannot be listed, nothing is deleted", async () => {
    await settle({ CLADDING_PRUNE_QUARANTINE: "0" });
    const id = await usedArchive(SHOP);
    const reader = clusterRef("cladding-reader");
    const { subjects = [] } = (await kube.get(ClusterRoleBindings, reader))!;
    const others = subjects.filter(({ name }) => name !== accountName("storagesvc"));
    await kube.patch(ClusterRoleBindings, reader, { subjects: others });
    try {
      await rounds(1, "failed");
      await forsake(SHOP, id);
      await rounds(3, "failed");
      expect(await stored()).toContain(id);
    } finally {
      await kube.patch(ClusterRoleBindings, reader, { subjects });
    }
    await eventually(async () => expect(await stored()).not.toContain(id));
  });
});

/**
 * Tests the propagation scenarios that docs/reference/requirements.md numbers. Those that need a fault are in
 * propagation-faults.test.ts.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Secret } from "kubernetes-types/core/v1.js";
import { beforeAll, describe, expect, test } from "vitest";
import { Propagations, type Propagation } from "../../src/api/kinds.ts";
import { sha256 } from "../../src/base/data.ts";
import { policyWithBinding, writesTo } from "../../src/install/cel.ts";
import { ConfigMaps, Events, kindOf, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, controlledBy, keyOf, refOf, type Ref, type Stored } from "../../src/kube/objects.ts";
import { attempt } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { auditLog, metricsOf, writesIn } from "../support/observe.ts";
import { asking, granting, SECRET_MARK, secretsOn, TO } from "../support/secrets.ts";

const { kube } = cluster;
const { read, passwordOf, create, arrives, events, rotate, annotate, link, reported } = secretsOn(kube);
const TENANTS = ["share-a", "share-b", "share"];

/** A source in `platform`, and Secrets of the same name in two tenants. */
const ends = (name: string) =>
  ["platform", "share-a", "share-b"].map((namespace) => ({ namespace, name })) as [Ref, Ref, Ref];

/** Creates a saved Secret again, as Velero would. */
function restore(
  { metadata: { name, namespace, annotations, labels }, data, type }: Stored<Secret>,
  changes: Partial<Ref> = {},
) {
  const metadata = {
    name,
    namespace,
    annotations,
    labels: { ...labels, "velero.io/restore-name": "r" },
    ...changes,
  };
  return kube.create(Secrets, { metadata, data, type });
}

function resource(source: Ref, targets: Ref[], spec: Partial<Propagation["spec"]> = {}) {
  const propagateTo = targets.map((secretRef) => ({ secretRef }));
  return kube.create(Propagations, {
    metadata: source,
    spec: { secretRef: { name: source.name }, propagateTo, ...spec },
  });
}

/**
 * Rotates the source and waits until `witness` has the new password. By then, the propagator has processed
 * the source's other targets.
 */
async function rotateAndWitness(source: Ref, witness: Ref, password = "second") {
  await rotate(source, `${password}?`).then(() => arrives(witness, `${password}?`));
  await rotate(source, password).then(() => arrives(witness, password));
}

const explained = ({ namespace, name }: Ref) => cluster.clad(`secret explain -n ${namespace} ${name}`);
const writesOf = ({ namespace, name }: Ref) =>
  writesIn(auditLog(summary.dir)).filter((write) => write.includes(`/${namespace}/secrets/${name}?`));

beforeAll(() => Promise.all(TENANTS.map((tenant) => cluster.tenant(tenant))));

describe.concurrent("restores", () => {
  test.for(["source", "target", "source-target", "target-source"])(
    "1: restoring %s resumes the link",
    async (name) => {
      const order = name.split("-");
      const [source, target] = ends(`restored-${name}`);
      await link(source, target);
      const saved = await Promise.all(order.map((end) => read(end === "source" ? source : target)));
      for (const each of saved) await kube.delete(Secrets, refOf(each));
      for (const each of saved) await restore(each);
      await rotate(source, "second").then(() => arrives(target, "second"));
    },
  );

  test("2: Crossplane's UID annotations work unchanged, even if those UIDs no longer exist", async () => {
    const [source, target] = ends("legacy");
    const uid = "0b7e3f4c-5f0e-4d3b-9a55-3f6f2f1c8e10";
    const from = {
      "from.propagate.crossplane.io/namespace": "platform",
      "from.propagate.crossplane.io/name": "legacy",
      "from.propagate.crossplane.io/uid": uid,
    };
    const { metadata } = await create(
      source,
      { [`to.propagate.crossplane.io/${uid}`]: keyOf(target) },
      "first",
    );
    await create(target, from, undefined, { type: "connection.crossplane.io/v1alpha1" });
    await arrives(target, "first");
    expect((await read(source)).metadata.resourceVersion).toBe(metadata.resourceVersion);
    expect((await read(target)).metadata.annotations).toMatchObject(from);
  });

  test.for(["3: a target", "4: a source"])(
    "%s restored to older data ends with the source's",
    async (which) => {
      const [source, target] = ends(`older-${which[0]}`);
      await link(source, target);
      const saved = await read(which.includes("source") ? source : target);
      await rotate(source, "second").then(() => arrives(target, "second"));
      await kube.delete(Secrets, refOf(saved)).then(() => restore(saved));
      await arrives(target, which.includes("source") ? "first" : "second");
    },
  );

  test("5: a target that is restored before its source, or before the resource that clears it, keeps its data", async () => {
    const [source, target] = ends("early");
    await create(source, {}, "first");
    await resource(source, [target], { onRevoke: "Clear" });
    await create(target, asking(source)).then(() => arrives(target, "first"));
    await cluster.waitForReason(Propagations, source, "Synced");

    const saved = await read(source);
    await kube.delete(Secrets, source).then(() => reported(target, "Stale"));
    await kube.delete(Propagations, source).then(() => restore(saved));
    await eventually(async () =>
      expect(JSON.stringify(await events(target, "Stale"))).toContain("ConnectionSecretPropagation"),
    );
    expect([await passwordOf(target), await events(target, "Revoked")]).toEqual(["first", []]);
    await resource(source, [target], { onRevoke: "Clear" });
    await rotate(source, "second").then(() => arrives(target, "second"));
  });

  test("6: a copy in another namespace neither receives nor gives data, keeps its data, and gets a hint to remap", async () => {
    const [source, target, clone] = ends("cloned");
    await link(source, target);
    await restore(await read(target), clone);
    await restore(await read(source), { namespace: "share" }).then((copy) => rotate(refOf(copy), "forged"));
    expect(await reported(clone, "Renamed")).toContain("clad tenant remap");
    await rotateAndWitness(source, target);
    expect(await passwordOf(clone)).toBe("first");
  });

  test("7: consent that a restore brings back is valid, and both Secrets get an Event", async () => {
    const [source, target] = ends("revived");
    await link(source, target);
    const saved = await read(source);
    await annotate(source, { [`${TO}/0`]: null }).then(() => reported(target, "Revoked"));
    await kube.delete(Secrets, source).then(() => restore(saved));
    for (const end of [source, target])
      expect(await reported(end, "ConsentRevived")).toContain("revoke it again");
    await rotate(source, "second").then(() => arrives(target, "second"));
  });

  test("8, 21: only data is copied, the target keeps its own metadata, and nothing gets a finalizer", async () => {
    const [source, target] = ends("tracked");
    const owner = await kube.create(ConfigMaps, { metadata: source });
    const theirs = {
      labels: { "velero.io/backup-name": "b" },
      ownerReferences: controlledBy(ConfigMaps, owner),
    };
    await create(
      source,
      { ...granting(target), "kubectl.kubernetes.io/last-applied-configuration": "{}" },
      "first",
      { metadata: theirs },
    );
    const own = {
      ...asking(source),
      note: "mine",
      "kubectl.kubernetes.io/last-applied-configuration": "{ }",
    };
    await create(target, own, undefined, { metadata: { labels: { "velero.io/restore-name": "r" } } });
    await resource(source, [target], { onRevoke: "Clear" });
    await arrives(target, "first");

    const { labels, annotations, ownerReferences, finalizers } = (await read(target)).metadata;
    expect({ labels, annotations, ownerReferences, finalizers }).toEqual({
      labels: { "velero.io/restore-name": "r" },
      annotations: { ...own, "cladding.dev/filled-as": keyOf(target) },
    });
    await cluster.waitForReason(Propagations, source, "Synced");
    await cluster.kubectl("delete -n platform csp/tracked secret/tracked");
  });
});

describe.concurrent("consent", () => {
  test("9: consent from one side copies nothing, and a target cannot tell a missing source from one that does not consent", async () => {
    const [source, eager, silent] = ends("guarded");
    const witness = { namespace: "share", name: "guarded" };
    await create(eager, { ...asking(source), "cladding.dev/filled-as": keyOf(eager) });
    const whileMissing = await reported(eager, "NoConsent");
    await create(source, granting(silent, witness, { ...silent, name: "uncreated" }), "first");
    await create(silent, {}, "its own");
    await create(witness, asking(source));
    await rotateAndWitness(source, witness);

    const { items } = await kube.list(Events, {
      namespace: eager.namespace,
      fieldSelector: "involvedObject.name=guarded",
    });
    expect(items.map(({ message }) => message)).toEqual([whileMissing]);
    expect([
      await passwordOf(eager),
      await passwordOf(silent),
      await read({ ...silent, name: "uncreated" }),
    ]).toEqual([undefined, "its own", undefined]);
    await cluster.kubectl(/kubectl (annotate .*)/.exec(whileMissing)![1]!);
    await arrives(eager, "second");
  });

  test("10: a revoked target stops at once, and keeps its data by default", async () => {
    const [source, target, witness] = ends("revoked");
    await create(source, granting(witness), "first");
    await resource(source, [target]);
    for (const each of [target, witness])
      await create(each, asking(source)).then(() => arrives(each, "first"));
    await kube.patch(Propagations, source, { spec: { propagateTo: [] } });
    await rotateAndWitness(source, witness);
    await reported(target, "Revoked");
    expect(await passwordOf(target)).toBe("first");
  });

  test.for(["edited", "deleted"])(
    "10: with Clear, a resource that is %s empties only the targets that Cladding filled, as far as their type allows",
    async (how) => {
      const [source, filled, own] = ends(`cleared-${how}`);
      const tls = { type: "kubernetes.io/tls", data: { "tls.crt": "Yw==", "tls.key": "aw==" } };
      await create(source, {}, "first", tls);
      await resource(source, [filled, own], { onRevoke: "Clear" });
      await create(filled, asking(source), "old", tls);
      await create(own, asking(source), "first", tls);
      await cluster.waitForReason(Propagations, source, "Synced");

      await (how === "edited"
        ? kube.patch(Propagations, source, { spec: { propagateTo: null } })
        : kube.delete(Propagations, source));
      await reported(own, "Revoked");
      await reported(filled, "Cleared");
      expect(await explained(filled)).toContain(": Cleared");
      expect(await explained(own)).toContain(": Revoked");
      expect([(await read(filled)).data, await passwordOf(own)]).toEqual([
        { "tls.crt": "", "tls.key": "" },
        "first",
      ]);
    },
  );

  test("11: a target that withdraws is never written again", async () => {
    const [source, target, witness] = ends("withdrawn");
    await link(source, target, witness);
    await cluster.clad(`secret revoke -n ${target.namespace} withdrawn`);
    await rotateAndWitness(source, witness);
    expect(await passwordOf(target)).toBe("first");
  });

  test("12, 13: a deleted source leaves its targets stale until it returns, and a recreated target is filled automatically", async () => {
    const [source, target] = ends("replaced");
    await link(source, target);
    await kube.delete(Secrets, source).then(() => reported(target, "Stale"));
    expect(await passwordOf(target)).toBe("first");
    await create(source, granting(target), "second").then(() => arrives(target, "second"));
    await kube.delete(Secrets, target);
    await create(target, asking(source)).then(() => arrives(target, "second"));
  });

  test("14: a grant with no target is in the audit and in a metric, and a new Secret of that name receives the data", async () => {
    const [source, target] = ends("forgotten");
    await link(source, target);
    await kube.delete(Secrets, target);
    expect(JSON.parse(await cluster.clad("secret audit -o json"))).toMatchObject({
      unclaimed: expect.arrayContaining([
        expect.objectContaining({ target: keyOf(target), state: "NoTarget" }),
      ]),
    });
    expect(
      (await metricsOf(cluster, "propagator")).get("cladding_propagation_unclaimed_grants"),
    ).toBeGreaterThan(0);
    await create(target, asking(source), "newcomer's").then(() => arrives(target, "first"));
  });

  test("15: a namespace that is created later is served, and a terminating namespace causes no flood of retries", async () => {
    const [source, witness] = ends("later");
    const target = { namespace: "share-later", name: "later" };
    await create(source, granting(target, witness), "first");
    await create(witness, asking(source));
    await cluster.tenant(target.namespace);
    await create(target, asking(source), undefined, { metadata: { finalizers: ["example.com/hold"] } });
    await arrives(target, "first");

    await kube.delete(Namespaces, clusterRef(target.namespace));
    await eventually(async () => expect((await read(target)).metadata.deletionTimestamp).toBeDefined());
    await rotateAndWitness(source, witness);
    expect(writesOf(target).length).toBeLessThanOrEqual(3);
    await kube.patch(Secrets, target, { metadata: { finalizers: null } });
    await eventually(async () =>
      expect(await kube.get(Namespaces, clusterRef(target.namespace))).toBeUndefined(),
    );
  });

  test("every annotation format is read, and a plain key stays with the target that it first served", async () => {
    const [source, plain, listed] = ends("forms");
    const single = { namespace: "share", name: "single" };
    const oneToOne = (side: string, { namespace, name }: Ref) => ({
      [`crossplane.io/propagate-${side}-namespace`]: namespace,
      [`crossplane.io/propagate-${side}-name`]: name,
    });
    await cluster.tenant("pin-a");
    const [pinned, rival] = [
      { namespace: "pin-a", name: "forms" },
      { namespace: "pin", name: "a-forms" },
    ];
    const plainKeys = { [`${TO}/share-a-forms`]: "true", [`${TO}/pin-a-forms`]: "true" };
    await create(
      source,
      { ...plainKeys, "to.propagate.crossplane.io": ` ${keyOf(listed)}, `, ...oneToOne("to", single) },
      "first",
    );
    await create(single, oneToOne("from", source));
    for (const each of [plain, listed, pinned]) await create(each, asking(source));
    for (const each of [listed, single, pinned]) await arrives(each, "first");
    // `share` is a tenant too, so that key may mean share/a-forms.
    await reported(plain, "Ambiguous");
    expect(await reported(source, "Ambiguous")).toContain("share/a-forms or share-a/forms");

    await cluster.tenant("pin");
    await create(rival, asking(source)).then(() => reported(rival, "NoConsent"));
    await rotateAndWitness(source, pinned);
    expect([await passwordOf(plain), await passwordOf(rival)]).toEqual([undefined, undefined]);
  });
});

test("a plain key serves no target while another candidate's namespace exists, even if that is not enrolled", async () => {
  const [source] = ends("outsider");
  const [squatter, witness] = [
    { namespace: "share", name: "out-db" },
    { namespace: "share-b", name: "outsider" },
  ];
  await kube.create(Namespaces, { metadata: { name: "share-out" } });
  await create(
    source,
    { [`${TO}/share-out-db`]: "true", [`${TO}/nobody-yet`]: "true", ...granting(witness) },
    "first",
  );
  for (const each of [squatter, witness]) await create(each, asking(source));
  await reported(squatter, "Ambiguous");
  await rotateAndWitness(source, witness);
  expect(await passwordOf(squatter)).toBeUndefined();
  expect(await cluster.clad("secret audit")).toMatch(/not accepted.*platform\/outsider +nobody\/yet/s);
});

describe.concurrent("content", () => {
  test("16: a target equals its source byte for byte, with no key left over", async () => {
    const [source, target] = ends("exact");
    await link(source, target);
    const data = { binary: Buffer.from([0, 255, 10]).toString("base64"), empty: "" };
    await kube.patch(Secrets, source, { data: { ...data, password: null } });
    await eventually(async () => expect((await read(target)).data).toEqual(data));
  });

  test("17: data is copied to a target of another type if it is valid there, and otherwise the target is unchanged and gets an Event", async () => {
    const [source, suited, unsuited] = ends("typed");
    await create(source, granting(suited, unsuited), "first");
    await create(suited, asking(source), "old", { type: "kubernetes.io/basic-auth" });
    const { metadata } = await create(unsuited, asking(source), undefined, {
      type: "kubernetes.io/tls",
      data: { "tls.crt": "", "tls.key": "" },
    });
    await arrives(suited, "first");
    expect(await reported(unsuited, "Rejected")).toContain("kubernetes.io/tls");
    expect(await explained(unsuited)).toContain(": Rejected");
    expect([(await read(unsuited)).metadata.resourceVersion, writesOf(unsuited).length]).toEqual([
      metadata.resourceVersion,
      1,
    ]);
  });

  test("18: an immutable target is synced while it equals its source, and gets one Event when it does not", async () => {
    const [source, frozen, witness] = ends("frozen");
    await create(source, granting(frozen, witness), "first");
    await create(frozen, asking(source), "first", { immutable: true });
    await create(witness, asking(source));
    expect(await explained(frozen)).toContain(": Synced");
    await rotate(source, "other").then(() => reported(frozen, "Immutable"));
    await rotateAndWitness(source, witness);
    expect([(await events(frozen, "Immutable")).length, writesOf(frozen)]).toEqual([1, []]);
  });

  test.for(["source", "target"])(
    "19: a Helm release or an account's token is refused as a %s",
    async (side) => {
      await cluster.kubectl(
        `create serviceaccount holder-${side} -n ${side === "source" ? "platform" : "share-a"}`,
      );
      for (const type of ["helm.sh/release.v1", "kubernetes.io/service-account-token"]) {
        const [source, target] = ends(`protected-${side}-${type.slice(0, 4)}`);
        const account = { "kubernetes.io/service-account.name": `holder-${side}` };
        await create(source, { ...granting(target), ...account }, "first", side === "source" ? { type } : {});
        await create(target, { ...asking(source), ...account }, "own", side === "target" ? { type } : {});
        await reported(target, "ProtectedSecret");
        expect(await passwordOf(target)).toBe("own");
      }
    },
  );

  test("20: a reset is corrected at once, and a program that keeps resetting the target is named", async () => {
    const [source, target] = ends("fought");
    await link(source, target);
    const manifest = {
      apiVersion: "v1",
      kind: "Secret",
      metadata: { ...target, annotations: asking(source) },
      data: { password: "" },
    };
    const reset = () =>
      attempt(
        [
          summary.kubectl,
          ..."apply --server-side --force-conflicts --field-manager argocd-controller -f -".split(" "),
        ],
        { env: cluster.env, input: JSON.stringify(manifest) },
      );
    await reset().then(() => arrives(target, "first"));
    await eventually(async () => {
      await reset();
      expect((await events(target, "Contested"))[0]?.message).toContain("argocd-controller keeps resetting");
    });
    await rotate(source, "second").then(() => arrives(target, "second"));
  });

  test("22: a source is never written, and a target once for each change", async () => {
    const [source, target] = ends("settled");
    await link(source, target);
    await annotate(source, { "cert-manager.io/renewed": "yes" });
    await annotate(target, { note: "mine" });
    await rotate(source, "second").then(() => arrives(target, "second"));
    await eventually(() => expect([writesOf(source).length, writesOf(target).length]).toEqual([0, 2]));
  });

  test("23, 24: a chain is followed hop by hop, and no member of a cycle is written", async () => {
    const [a, b, c] = ends("chained");
    await link(a, b);
    await annotate(b, granting(c));
    await create(c, { ...asking(b), ...granting(a) });
    await rotate(a, "second").then(() => arrives(c, "second"));

    await annotate(a, asking(c));
    for (const member of [a, b, c]) await reported(member, "Cycle");
    await rotate(b, "apart");
    const selfish = { namespace: "share", name: "chained" };
    await create(selfish, { ...asking(selfish), ...granting(selfish) }).then(() =>
      reported(selfish, "Cycle"),
    );
    expect(await Promise.all([a, b, c].map(passwordOf))).toEqual(["second", "apart", "second"]);
  });

  test("25: of two sources, only the one that the target names is used", async () => {
    const [source, target, other] = ends("wanted");
    await create(other, granting(target), "other");
    await link(source, target);
    await rotate(other, "another");
    await rotate(source, "second").then(() => arrives(target, "second"));
    expect([await passwordOf(other), writesOf(target).length]).toEqual(["another", 2]);
  });

  test("26: a malformed entry or a target that a policy protects blocks no other target, and the policy's message is not repeated", async () => {
    const [source, guarded, fine] = ends("partly");
    await create(guarded, asking(source));
    const policy = policyWithBinding("guard-partly", {
      matchConstraints: writesTo("", ["secrets"]),
      matchConditions: [
        { name: "this", expression: "request.namespace == 'share-a' && request.name == 'partly'" },
      ],
      validations: [{ expression: "false", messageExpression: "'no ' + object.?data.?password.orValue('')" }],
    });
    for (const object of policy) await kube.apply(object);
    await eventually(() =>
      expect(kube.patch(Secrets, guarded, {}, { dryRun: "All" })).rejects.toThrow("guard-partly"),
    );

    await create(source, { ...granting(guarded, fine), [TO]: "nonsense" }, "first");
    await create(fine, asking(source)).then(() => arrives(fine, "first"));
    expect(await reported(source, "MalformedGrant")).toContain(TO);
    expect(await reported(guarded, "WriteRefused")).toContain("'guard-partly'");
    for (const object of policy) await kube.delete(kindOf(object), refOf(object));
    await arrives(guarded, "first");
  });

  test("27: the longest names work, and so do two whose hashes collide", async () => {
    const source = { namespace: "platform", name: "s".repeat(253) };
    const targets = [
      { namespace: "share-a", name: "t".repeat(253) },
      { namespace: "hash", name: "ab" },
      { namespace: "hasha", name: "b" },
    ];
    await Promise.all(["hash", "hasha"].map((name) => cluster.tenant(name)));
    await create(source, {}, "first");
    await cluster.clad(`secret share -n platform ${source.name} --to ${targets.map(keyOf).join(",")}`);
    for (const target of targets) await create(target, asking(source)).then(() => arrives(target, "first"));
    await kube.delete(Secrets, source).then(() => reported(targets[0]!, "Stale"));
  });

  test("28: with no room for another annotation, a new grant fails with a clear error and the others stay valid", async () => {
    const [source, target, late] = ends("full");
    await create(source, { ...granting(target), ballast: "x".repeat(262_144 - 60) }, "first");
    await create(target, asking(source));
    const { status, stderr } = await cluster.tryClad(`secret share -n platform full --to ${late.namespace}`);
    expect([status, stderr]).toEqual([1, expect.stringContaining("no room for more annotations")]);
    await rotate(source, "second").then(() => arrives(target, "second"));
  });
});

test("31: a restarted propagator copies what changed while it was down, and rewrites nothing else", async () => {
  const [source, kept, dropped] = ends("unwatched");
  await create(source, granting(kept), "first");
  await resource(source, [dropped], { onRevoke: "Clear" });
  for (const each of [kept, dropped]) await create(each, asking(source)).then(() => arrives(each, "first"));
  await eventually(async () =>
    expect(await cluster.kubectl("get cm -n cladding -l cladding.dev/ledger=links -o json")).toContain(
      "unwatched share-b",
    ),
  );

  await cluster.kubectl("scale -n cladding deployment/propagator --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=propagator")).toEqual([]));
  await kube.delete(Propagations, source).then(() => rotate(source, "second"));
  const restartedAt = new Date();
  await cluster.kubectl("scale -n cladding deployment/propagator --replicas 1");
  await arrives(kept, "second");
  await arrives(dropped, undefined);
  const written = writesIn(auditLog(summary.dir, restartedAt)).filter((write) =>
    /\/(secrets|connectionsecretpropagations)\//.test(write),
  );
  // The writes in the namespace `typed` are rejected again.
  expect(written.filter((write) => !/\/(unwatched|typed)\?/.test(write))).toEqual([]);
});

test("no value, and no digest of one, is in any log, Event, status, annotation, record or metric", async () => {
  const secrets = (await kube.list(Secrets, { metadataOnly: true })).items;
  const places = [
    readFileSync(join(summary.dir, "logs", "propagator.log"), "utf8"),
    await cluster.kubectl("get events,csp,configmaps -A -o json"),
    JSON.stringify([secrets, [...(await metricsOf(cluster, "propagator"))]]),
  ].join("\n");
  expect(places).toContain('cladding_propagation_links{state=\\"Synced\\"}');
  const values = ["first", "second"].flatMap((password) => [
    SECRET_MARK + password,
    btoa(SECRET_MARK + password),
  ]);
  for (const leak of [...values, ...values.map(sha256), sha256(JSON.stringify([["password", values[1]]]))])
    expect(places).not.toContain(leak.slice(0, 12));
});

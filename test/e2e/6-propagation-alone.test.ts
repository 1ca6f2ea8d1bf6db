/** Tests an install that has only the Secret propagator. */

import { expect, test } from "vitest";
import { Propagations } from "../../src/api/kinds.ts";
import { Namespaces } from "../../src/kube/kinds.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { secretsOn } from "../support/secrets.ts";
import { cluster, helm, IMAGE, RESTRICTED } from "./fixtures.ts";

const { kube } = cluster;
const { create, arrives, rotate, reported } = secretsOn(kube);

test("the propagator installs alone, and has permissions only in the listed namespaces", async () => {
  await helm("uninstall cladding --wait --ignore-not-found");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=propagator")).toEqual([]));
  await cluster.kubectl(
    "delete crd --ignore-not-found connectionsecretpropagations.propagation.crossplane.io",
    "configmappropagations.cladding.dev",
    "tenantpropagations.cladding.dev",
  );
  for (const name of ["alone", "vault", "consumer"])
    await kube.create(Namespaces, { metadata: { name, labels: RESTRICTED } });
  const [, image, tag] = /^(.*):([^:/]+)$/.exec(IMAGE) ?? [];
  const chart = `charts/cladding-propagation --set repository=,image=${image},imageTag=${tag},propagation.namespaces={vault,consumer}`;
  await succeed(words(`helm lint --strict ${chart}`));
  await succeed(words(`helm install propagation ${chart} -n alone --wait`));

  const [source, target] = ["vault", "consumer"].map((namespace) => ({ namespace, name: "db" }));
  await create(source!, {}, "first");
  await cluster.clad("secret share db -n vault --to consumer --on-revoke Retain");
  await cluster.clad("secret accept db -n consumer --from vault");
  await rotate(source!, "second").then(() => arrives(target!, "second"));
  await cluster.waitForReason(Propagations, source!, "Synced");
  await cluster.clad("secret accept other -n consumer --from default");
  await reported({ namespace: "consumer", name: "other" }, "Forbidden");

  await cluster.kubectl("label namespace consumer default tier=gold");
  await cluster.kubectl("create configmap ca -n vault --from-literal ca=shared");
  expect(await cluster.clad("configmap share ca -n vault --to-tenants tier=gold")).toContain(
    "1/1 namespaces",
  );
  expect(await cluster.kubectl("get configmap ca -n consumer -o jsonpath={.data.ca}")).toBe("shared");

  const reads = (namespace?: string) =>
    isAuthorized(kube, accountOf("fission-propagator", "alone"), {
      verb: "list",
      resource: "secrets",
      namespace,
    });
  expect(await Promise.all(["vault", "default", "alone", undefined].map(reads))).toEqual([
    true,
    false,
    false,
    false,
  ]);
  const bindings = (await cluster.kubectl("get clusterrolebindings -o wide")).split("\n");
  expect(bindings.filter((line) => line.includes("alone/"))).toEqual([
    expect.stringMatching(/^cladding-propagation-namespaces /),
  ]);
});

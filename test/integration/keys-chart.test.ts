/** Tests the chart's settings for keys. Helm reads the cluster, but changes nothing in it. */

import { join } from "node:path";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { beforeAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { KeyAnnotation } from "../../src/api/key-rotation.ts";
import { KEYED_COMPONENTS } from "../../src/api/names.ts";
import { MINUTE, SECOND } from "../../src/base/time.ts";
import { Deployments, Namespaces, type Manifest } from "../../src/kube/kinds.ts";
import { succeed, words } from "../support/commands.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { condaTools, HELM } from "../support/tools.ts";

const namespace = "keys-chart";
const UNTIL = "CLADDING_ACCEPT_UNSIGNED_UNTIL";
let helm: string;

async function render(values: string, flags = "") {
  const line = `template cladding charts/cladding -n ${namespace} --set ${values} ${flags}`;
  const text = await succeed([helm, ...words(line)], { env: { KUBECONFIG: summary.kubeconfig } });
  const objects = parseAllDocuments(text).flatMap(
    (each) => (each.toJS() as Manifest<Deployment> | null) ?? [],
  );
  return (kind: string, name: string) =>
    objects.find((each) => each.kind === kind && each.metadata?.name === name);
}

/**
 * Returns the components' setting for unsigned requests. With `install`, the rendered release becomes the
 * current one.
 */
async function leniency(values: string, install = false) {
  // The chart's cluster-wide objects already exist, and no release owns them.
  const find = await render(values, "--dry-run=server --take-ownership");
  const [first, ...others] = KEYED_COMPONENTS.map((name) => {
    const { env = [] } = find("Deployment", name)!.spec!.template.spec!.containers[0]!;
    return Object.fromEntries(
      env.flatMap(({ name, value }) => (name.includes("UNSIGNED") ? [[name, value]] : [])),
    );
  });
  expect(others).toEqual(others.map(() => first));
  if (install) {
    const { metadata, spec } = find("Deployment", "storagesvc")!;
    await cluster.kube.delete(Deployments, { namespace, name: "storagesvc" });
    await cluster.kube.create(Deployments, { metadata, spec: { ...spec!, replicas: 0 } });
  }
  return first as Record<string, string>;
}

beforeAll(async () => {
  helm = join(await condaTools([HELM]), "helm");
  await cluster.kube.create(Namespaces, { metadata: { name: namespace } });
});

test("only the upgrade that turns authentication on accepts unsigned requests, and for ten minutes", async () => {
  const on = "internalAuth.enabled=true";
  expect(await leniency(on, true)).toEqual({});
  expect(await leniency(on)).toEqual({});
  expect(await leniency("internalAuth.enabled=false", true)).toEqual({});

  expect(await leniency(`${on},internalAuth.acceptUnsigned=false`)).toEqual({});
  expect(await leniency(`${on},internalAuth.acceptUnsigned=true`)).toEqual({
    CLADDING_ACCEPT_UNSIGNED: "true",
  });
  const before = Date.now() - SECOND;
  const turningOn = await leniency(on, true);
  const renderedAt = Date.parse(turningOn[UNTIL]!) - 10 * MINUTE;
  expect([renderedAt >= before, renderedAt <= Date.now()]).toEqual([true, true]);

  const past = "2020-01-01T00:00:00Z";
  await cluster.kubectl(`set env -n ${namespace} deployment/storagesvc ${UNTIL}=${past}`);
  expect(await leniency(on)).toEqual({ [UNTIL]: past });
});

test.each([
  ["internalAuth.secret=", undefined],
  ["internalAuth.secret=mine", "values"],
  ["internalAuth.existingSecret=fission-internal-auth", "existingSecret"],
])("the storage Service says who writes the master: %s", async (values, source) => {
  const find = await render(values);
  expect(find("Service", "storagesvc")!.metadata!.annotations![KeyAnnotation.masterSource]).toBe(source);
});

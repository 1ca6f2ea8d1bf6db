/**
 * Tests `clad tenant audit --probe` on two nodes that enforce NetworkPolicy, with and without the chart's
 * policies.
 */

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { NetworkPolicies } from "../../src/kube/kinds.ts";
import { auditOf } from "../support/audit.ts";
import { eventually } from "../support/eventually.ts";
import {
  cluster,
  enforcesPolicy,
  installChart,
  ownNode,
  pinnedTo,
  RECOMMENDED,
  RESTRICTED,
  RUNTIMES,
} from "./fixtures.ts";
import { NODE_1, NODE_2 } from "./node/config.ts";

const SOURCE = "audited";
const TARGETS = { "audited-near": NODE_1, "audited-far": NODE_2 };

async function probe() {
  const audit = await auditOf(cluster, `-n ${SOURCE} --probe`);
  expect(await cluster.pods(SOURCE)).toEqual([]);
  const outcomes = (start: string, port: number) => {
    const tried = audit.probe!.connections.filter((each) => each.pod.startsWith(start) && each.port === port);
    return [...new Set(tried.map(({ outcome }) => outcome))].join();
  };
  return {
    ...audit,
    checks: [...new Set(audit.breaches.map(({ check }) => check))].sort(),
    outcomes: {
      control: outcomes("cladding/router-", 8888),
      metrics: outcomes("cladding/router-", 8080),
      executor: outcomes("cladding/executor-", 8888),
      near: outcomes("audited-near/", 8888),
      far: outcomes("audited-far/", 8888),
    },
  };
}

const all = (outcome: string) => ({
  control: "connected",
  metrics: outcome,
  executor: outcome,
  near: outcome,
  far: outcome,
});

describe.runIf(ownNode && enforcesPolicy)("the audit's probe (needs Go)", () => {
  beforeAll(async () => {
    await installChart(`${RECOMMENDED} --create-namespace`);
    await cluster.tenant(SOURCE, RESTRICTED);
    for (const [name, node] of Object.entries(TARGETS)) {
      await cluster.tenant(name);
      await cluster.environment(name, "node", { runtime: { image: RUNTIMES.node, podspec: pinnedTo(node) } });
    }
    for (const name of Object.keys(TARGETS)) await cluster.warmPods(name, "node", 1);
  });

  // Later test files install the chart with their own values.
  afterAll(async () => {
    for (const name of [SOURCE, ...Object.keys(TARGETS)]) await cluster.dropTenant(name);
  });

  test("a default install blocks every forbidden connection, on both nodes", async () => {
    const { status, findings, outcomes } = await probe();
    expect(findings.filter(({ level }) => level !== "notice")).toEqual([]);
    expect(outcomes).toEqual(all("refused"));
    expect(status).toBe(0);
  });

  test("the probe finds another tenant's pod that an extra policy has exposed", async () => {
    const ref = { namespace: "audited-far", name: "open" };
    await cluster.kube.create(NetworkPolicies, { metadata: ref, spec: { podSelector: {}, ingress: [{}] } });
    const { status, checks, outcomes } = await probe().finally(() =>
      cluster.kube.delete(NetworkPolicies, ref),
    );
    expect(outcomes).toEqual({ ...all("refused"), far: "connected" });
    expect([status, checks]).toEqual([1, ["probe"]]);
  });

  test("without the policies the probe connects everywhere, but reads no tenant's name", async () => {
    await installChart(`${RECOMMENDED} --set networkPolicy.enabled=false`);
    for (const namespace of [SOURCE, ...Object.keys(TARGETS)])
      await eventually(async () =>
        expect((await cluster.kube.list(NetworkPolicies, { namespace })).items).toEqual([]),
      );
    const { status, checks, outcomes } = await probe();
    expect(outcomes).toEqual(all("connected"));
    expect([status, checks]).toEqual([1, ["component-network", "function-network", "probe"]]);
  });
});

/** Tests the values that add to Cladding's pods, and the settings that keep service mesh sidecars out of its Jobs. */
import { join } from "node:path";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { afterAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { probePod } from "../../src/cli/audit/probe-pod.ts";
import { CHART, helmCommands } from "../support/chart.ts";
import { scratch } from "../support/commands.ts";
import { condaTools, HELM } from "../support/tools.ts";

const { helm, tryHelm } = helmCommands(join(await condaTools([HELM]), "helm"));
const files = scratch();
afterAll(() => files.remove());

const STANDALONE = `${CHART}-propagation --set propagation.namespaces={a}`;
const WITH_ALL_JOBS = `${CHART} --set takeover.enabled=true`;

/** Returns the rendered pod templates, by name. */
async function podsOf(chart: string, kind: string, values: object = {}) {
  const text = await helm(
    `template cladding ${chart} -f ${files.file("values.json", JSON.stringify(values))}`,
  );
  const objects = parseAllDocuments(text).map((document) => document.toJS() as Deployment | null);
  return Object.fromEntries(
    objects.flatMap((each) => (each?.kind === kind ? [[each.metadata!.name!, each.spec!.template]] : [])),
  );
}

const extras = (name: string) => ({
  podLabels: { [name]: "yes" },
  podAnnotations: { [name]: "123" },
  extraEnv: [{ name, value: "on" }],
  extraEnvFrom: [{ secretRef: { name } }],
  extraVolumes: [{ name, configMap: { name, defaultMode: 420 } }],
  extraVolumeMounts: [{ name, mountPath: `/${name}` }],
});

const having = (name: string) => {
  const { podLabels, podAnnotations, extraEnv, extraEnvFrom, extraVolumes, extraVolumeMounts } = extras(name);
  const [env, envFrom, volumeMounts, volumes] = [extraEnv, extraEnvFrom, extraVolumeMounts, extraVolumes].map(
    (items) => expect.arrayContaining<object>(items) as unknown,
  );
  return {
    metadata: { labels: podLabels, annotations: podAnnotations },
    spec: { containers: [{ env, envFrom, volumeMounts }], volumes },
  };
};

test.each([
  [CHART, ["buildermgr", "executor", "propagator", "router", "storagesvc", "tenantController", "triggers"]],
  [STANDALONE, ["propagator"]],
])("each component gets what is for all, and what is for it alone (%#)", async (chart, sections) => {
  const own = Object.fromEntries(sections.map((each) => [each, extras(`of-${each}`)]));
  const pods = await podsOf(chart, "Deployment", { ...extras("all"), ...own });
  for (const section of sections) {
    const pod = pods[section.toLowerCase()];
    expect(pod).toMatchObject(having("all"));
    expect(pod).toMatchObject(having(`of-${section}`));
    expect(new Set(JSON.stringify(pod).match(/(?<=\W)of-\w+/g))).toEqual(new Set([`of-${section}`]));
  }
});

test.each([CHART, STANDALONE])(
  "a variable or annotation replaces the chart's, and a label does not (%#)",
  async (chart) => {
    const { propagator } = await podsOf(chart, "Deployment", {
      podLabels: { svc: "other" },
      podAnnotations: { "prometheus.io/scrape": "false" },
      extraEnv: [{ name: "POD_NAME", value: "first" }],
      propagator: { extraEnv: [{ name: "POD_NAME", value: "last" }] },
    });
    expect(propagator?.metadata).toMatchObject({
      labels: { svc: "propagator" },
      annotations: { "prometheus.io/scrape": "false", "prometheus.io/port": "8080" },
    });
    expect(propagator?.spec?.containers[0]?.env?.filter(({ name }) => name === "POD_NAME")).toEqual([
      { name: "POD_NAME", value: "last" },
    ]);
  },
);

test("the values may be absent, as after --reuse-values", async () => {
  const absent = Object.fromEntries([...Object.keys(extras("")), "hooks"].map((key) => [key, null]));
  for (const kind of ["Deployment", "Job"])
    expect(await podsOf(WITH_ALL_JOBS, kind, absent)).toEqual(await podsOf(WITH_ALL_JOBS, kind));
});

test("a variable whose value is not a string is rejected, and the error names it", async () => {
  const { stderr } = await tryHelm(`template cladding ${CHART} --set extraEnv[0].name=A,extraEnv[0].value=1`);
  expect(stderr).toMatch(/extraEnv.0.value/);
});

const UNMESHED = {
  metadata: {
    labels: { "sidecar.istio.io/inject": "false" },
    annotations: { "linkerd.io/inject": "disabled" },
  },
};

test("no Job gets a mesh's sidecar, even where the components ask for one", async () => {
  const jobs = await podsOf(WITH_ALL_JOBS, "Job", {
    podLabels: { "sidecar.istio.io/inject": "true" },
    podAnnotations: { "linkerd.io/inject": "enabled" },
    hooks: extras("hook"),
  });
  expect(Object.keys(jobs)).toHaveLength(3);
  for (const job of Object.values(jobs)) {
    expect(job).toMatchObject(UNMESHED);
    expect(job).toMatchObject(having("hook"));
  }
});

test("hooks can be put into a mesh that has native sidecars", async () => {
  const podLabels = { "sidecar.istio.io/inject": "true" };
  const jobs = await podsOf(CHART, "Job", { hooks: { podLabels } });
  expect(jobs["cladding-installer"]?.metadata?.labels).toMatchObject(podLabels);
});

test("the audit's probe gets no sidecar", () => {
  expect(probePod({ namespace: "a", name: "p" }, {} as never, {}, undefined)).toMatchObject(UNMESHED);
});

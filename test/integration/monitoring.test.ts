/** Tests usage reports, metrics, alerts and the dashboard. A real Prometheus scrapes the embedded cluster. */

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { ConfigMap, Secret, Service } from "kubernetes-types/core/v1.js";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { dashboard } from "../../scripts/dashboard.ts";
import { Functions } from "../../src/api/kinds.ts";
import { COMPONENTS, Port } from "../../src/api/names.ts";
import { sendOk, listen } from "../../src/base/http-server.ts";
import { silentLogger } from "../../src/base/log.ts";
import { SECOND } from "../../src/base/time.ts";
import { withQuery } from "../../src/kube/client.ts";
import type { Manifest } from "../../src/kube/kinds.ts";
import { LOOPBACK, loopbackResolver } from "../../src/kube/address-resolver.ts";
import { functionReturning, type TestCluster } from "../support/cluster.ts";
import { ROOT, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { range, request } from "../support/load.ts";
import { asMember } from "../support/member.ts";
import { metricsTokenOf, scrape, metricsOf } from "../support/observe.ts";
import { secretsOn } from "../support/secrets.ts";
import { condaTools, HELM, PROMETHEUS, PROMTOOL } from "../support/tools.ts";

const namespace = "metered";
const alerts = readFileSync(join(ROOT, "charts/cladding/alerts.yaml"), "utf8");
let helm: string;

async function usage(flags = "", as: TestCluster = cluster) {
  const report = JSON.parse(await as.clad(`tenant usage -o json ${flags}`)) as {
    usage: { tenant: string; function?: string; podSeconds: number }[];
  };
  return report.usage;
}

async function render(values: string) {
  const text = await succeed([helm, ...words(`template cladding charts/cladding -n ours --set ${values}`)]);
  const objects = parseAllDocuments(text).flatMap((each) => (each.toJS() as Manifest | null) ?? []);
  return <T extends object>(kind: string, name = "cladding") =>
    objects.find((each) => each.kind === kind && each.metadata?.name === name) as T | undefined;
}

beforeAll(async () => {
  helm = join(await condaTools([HELM]), "helm");
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});

test("usage counts calls, errors, cold starts and pod time, and keeps the counts of a deleted function", async () => {
  const failing = "module.exports = async () => ({ status: 503, body: '' });";
  const [good, bad] = [
    await cluster.deploy(namespace, "good", functionReturning("ok")),
    await cluster.deploy(namespace, "bad", failing),
  ];
  const before = performance.now();
  for (const path of [good, good, good, bad]) await cluster.call(path);
  const rows = await eventually(async () => {
    const found = await usage(`-n ${namespace}`);
    expect(found[1]!.podSeconds).toBeGreaterThanOrEqual(2);
    return found;
  });
  expect(rows).toMatchObject([
    { tenant: namespace, function: "bad", calls: 1, errors: 1, coldStarts: 1 },
    { tenant: namespace, function: "good", calls: 3, errors: 0, coldStarts: 1 },
  ]);
  expect(rows[1]!.podSeconds).toBeLessThanOrEqual(Math.ceil((performance.now() - before) / SECOND));

  await cluster.kube.delete(Functions, { namespace, name: "bad" });
  await eventually(async () =>
    expect(await usage(`-n ${namespace}`)).toMatchObject([{ function: "(deleted)", calls: 1 }, { calls: 3 }]),
  );
  expect(await cluster.clad("tenant usage -o csv")).toMatch(
    /^tenant,calls,errors,coldStarts,podSeconds\r\n(.*\r\n)*metered,4,1,2,\d+\r\n/,
  );
  expect(await cluster.clad("tenant usage")).toMatch(/^TENANT +CALLS +ERRORS +COLD STARTS +POD SECONDS\n/);
  const series = [...(await metricsOf(cluster, "executor")).keys()].join("\n");
  expect(series).toContain('function_namespace="metered",function_name="good"');
  expect(series).not.toContain('function_namespace="metered",function_name="bad"');
});

test("a pod's time is recorded when it is deleted, and the executor counts its requests", async () => {
  await cluster.kubectl(`delete pods -n ${namespace} -l functionName=good`);
  await eventually(async () => {
    const series = await metricsOf(cluster, "executor");
    const labels = '{function_namespace="metered",function_name="good"}';
    expect(series.get(`fission_function_running_seconds_count${labels}`)).toBe(1);
    expect(series.get(`fission_function_running_seconds_sum${labels}`)).toBeGreaterThanOrEqual(2);
    expect([...series.keys()].join()).toContain('http_requests_total{path="/cladding/v1/capacity"');
  });
});

test("a tenant's admin can read the usage of that tenant only", async () => {
  const admin = await asMember(cluster, files, namespace, "admin");
  expect(await usage(`-n ${namespace}`, admin)).toContainEqual(expect.objectContaining({ calls: 3 }));
  for (const flags of ["", "-n team-a"])
    expect(await admin.tryClad(`tenant usage ${flags}`)).toMatchObject({ status: 1, stdout: "" });
});

test.runIf(PROMTOOL)("each alert fires as it should", async () => {
  await succeed([PROMTOOL!, "test", "rules", "test/integration/alerts.promtool.yaml"]);
  const tested = readFileSync(join(ROOT, "test/integration/alerts.promtool.yaml"), "utf8");
  expect(alerts.match(/(?<=alert: )\w+/g)!.filter((name) => !tested.includes(name))).toEqual([]);
});

test("the alerts and the dashboard read metrics that exist", async () => {
  const pods = await cluster.pods("cladding");
  const pages = await Promise.all(
    pods.map((pod) => scrape(cluster.kube, loopbackResolver({}).pod(pod, Port.health)!)),
  );
  const declared = pages.join("");
  const read = `${alerts} ${JSON.stringify(dashboard)}`.match(/(cladding|fission|process)_\w+/g)!;
  expect(read.filter((name) => !declared.includes(`# TYPE ${name.replace(/_bucket$/, "")} `))).toEqual([]);
});

test("without the token, port 8080 names no tenant, and still serves the probes and the process metrics", async () => {
  await cluster.call("/metered/good");
  const named = [];
  for (const pod of await cluster.pods("cladding")) {
    const origin = loopbackResolver({}).pod(pod, Port.health)!;
    if ((await scrape(cluster.kube, origin)).includes(namespace)) named.push(pod.metadata.labels!.svc);
    const { text } = await request(origin, "/metrics");
    expect(text).toMatch(/^cladding_ready\{.*\} 1$/m);
    expect(text).toMatch(/^process_resident_memory_bytes /m);
    expect(text).not.toMatch(new RegExp(`${namespace}|/metered`));
    expect((await request(origin, "/readyz")).status).toBe(200);

    const wrong = { headers: { authorization: "Bearer wrong" } };
    expect((await request(origin, "/metrics", wrong)).status).toBe(401);
    const isKeyed = pod.metadata.labels!.svc !== "propagator";
    for (const path of ["use", "activity", "namespace", "watches", ...(isKeyed ? ["keys"] : [])])
      expect((await request(origin, `/cladding/v1/${path}?tenant=${namespace}`)).status, path).toBe(401);
  }
  expect(named).toEqual(expect.arrayContaining(["router", "executor"]));
});

test.runIf(PROMETHEUS)("every query of the dashboard returns data from Prometheus", async () => {
  const origins = (await cluster.pods("cladding")).map((pod) => loopbackResolver({}).pod(pod, Port.health)!);
  const config = {
    global: { scrape_interval: "1s" },
    scrape_configs: [
      {
        job_name: "cladding",
        authorization: { credentials: await metricsTokenOf(cluster.kube) },
        static_configs: [{ targets: origins.map((origin) => new URL(origin).host) }],
      },
    ],
  };
  const probe = await listen({ host: LOOPBACK, port: 0 }, sendOk, silentLogger);
  await probe.close();
  const address = `${LOOPBACK}:${probe.port}`;
  const server = spawn(
    PROMETHEUS!,
    [
      `--config.file=${files.file("prometheus.json", JSON.stringify(config))}`,
      `--storage.tsdb.path=${join(files.dir, "tsdb")}`,
      `--web.listen-address=${address}`,
    ],
    { stdio: "ignore" },
  );
  onTestFinished(() => void server.kill("SIGKILL"));

  await cluster.changeTenant(namespace, { budget: { requestsPerSecond: 1 } });
  await secretsOn(cluster.kube).link({ namespace, name: "from" }, { namespace, name: "to" });
  await request(
    loopbackResolver({}).pod((await cluster.pods("cladding", "svc=router"))[0]!, Port.routerInternal)!,
    "/",
  );
  const queries = dashboard.panels.flatMap((panel) => ("targets" in panel ? panel.targets : []));
  await eventually(async () => {
    await Promise.all(range(0, 3).map(() => cluster.call("/metered/good")));
    const empty = [];
    for (const { expr } of queries) {
      const query = expr.replaceAll("$tenant", namespace).replaceAll("$__rate_interval", "1m");
      const { text } = await request(`http://${address}`, withQuery("/api/v1/query", { query }));
      const response = JSON.parse(text) as { status: string; data: { result: unknown[] } };
      expect(response.status, text).toBe("success");
      if (response.data.result.length === 0) empty.push(expr);
    }
    // That query has no result if every tenant is ready.
    expect(empty.filter((expr) => !expr.includes("cladding_tenants_not_ready"))).toEqual([]);
  });
});

test("the chart installs the alerts, the dashboard and one monitor that selects every component", async () => {
  const plain = await render("debugEnv=false");
  for (const kind of ["PrometheusRule", "ServiceMonitor", "PodMonitor"]) expect(plain(kind)).toBeUndefined();

  const find = await render(
    "prometheusRule.enabled=true,prometheusRule.labels.release=m,grafana.dashboards.enable=true," +
      "podMonitor.enabled=true,serviceMonitor.enabled=true,serviceMonitor.additionalServiceMonitorLabels.release=m",
  );
  const metadata = { labels: { release: "m" } };
  expect(find("PrometheusRule")).toMatchObject({ metadata, spec: parse(alerts) as object });
  const saved = find<ConfigMap>("ConfigMap", "cladding-dashboard")!;
  expect([saved.metadata!.namespace, JSON.parse(saved.data!["cladding.json"]!)]).toEqual([
    "monitoring",
    dashboard,
  ]);

  const service = find<Service>("Service", "cladding-metrics")!;
  expect(find("PodMonitor")).toBeUndefined();
  expect(find("ServiceMonitor")).toMatchObject({
    metadata,
    spec: {
      selector: { matchLabels: { svc: service.metadata!.labels!.svc } },
      endpoints: [
        {
          port: service.spec!.ports![0]!.name,
          authorization: { credentials: { name: "cladding-metrics", key: "token" } },
        },
      ],
    },
  });
  for (const name of COMPONENTS) {
    const { metadata, spec } = find<Deployment>("Deployment", name)!.spec!.template;
    expect(metadata!.labels).toMatchObject(service.spec!.selector!);
    expect(spec!.containers[0]!.ports).toContainEqual({ name: "health", containerPort: Port.health });
  }
  expect((await render("podMonitor.enabled=true,podMonitor.namespace=m"))("PodMonitor")).toMatchObject({
    metadata: { namespace: "m" },
    spec: {
      namespaceSelector: { matchNames: ["ours"] },
      selector: { matchLabels: service.spec!.selector },
      podMetricsEndpoints: [{ port: "health" }],
    },
  });
});

test("the chart configures the OTLP collector for the router and executor, and passes its headers only in a Secret", async () => {
  const find = await render(
    "openTelemetry.otlpCollectorEndpoint=otel:4317,openTelemetry.otlpHeaders=key=hush,openTelemetry.tracesSamplingRate=0",
  );
  const traced = COMPONENTS.flatMap((name) => {
    const { env = [] } = find<Deployment>("Deployment", name)!.spec!.template.spec!.containers[0]!;
    const settings = env.filter((each) => each.name.startsWith("OTEL_"));
    return settings.length > 0 ? [[name, settings.map(({ value, valueFrom }) => value ?? valueFrom)]] : [];
  });
  const headers = { secretKeyRef: { name: "otlp-headers", key: "otlpHeaders" } };
  const values = ["otel:4317", "true", "parentbased_traceidratio", "0", headers];
  expect(Object.fromEntries(traced)).toEqual({ executor: values, router: values });
  expect(find<Secret>("Secret", "otlp-headers")!.data).toEqual({ otlpHeaders: btoa("key=hush") });
});

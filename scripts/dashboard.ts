/** Defines the chart's Grafana dashboard. */

interface Panel {
  title: string;
  unit: string;
  /** The PromQL query of each line, keyed by its legend. */
  lines: Record<string, string>;
}

const OF_TENANT = 'function_namespace=~"$tenant"';
const FUNCTION = "{{function_namespace}}/{{function_name}}";

const rate = (series: string) => `rate(${series}[$__rate_interval])`;
const sum = (labels: string, series: string) => `sum by (${labels}) (${rate(series)})`;
/** Returns a query for only the busiest series, so that a panel stays readable with a thousand tenants. */
const busiest = (metric: string) =>
  `topk(10, ${sum("function_namespace, function_name", `${metric}{${OF_TENANT}}`)})`;
const quantile = (share: number, buckets: string) => `histogram_quantile(${share}, ${sum("le", buckets)})`;
const latency = (share: number) => quantile(share, `fission_function_overhead_seconds_bucket{${OF_TENANT}}`);
const byComponent = (series: string) =>
  `sum by (component) (${series} * on (job, instance) group_left (component) cladding_ready)`;

const ROWS: Record<string, Panel[]> = {
  Functions: [
    { title: "Calls", unit: "reqps", lines: { [FUNCTION]: busiest("fission_function_calls_total") } },
    { title: "Errors", unit: "reqps", lines: { [FUNCTION]: busiest("fission_function_errors_total") } },
    { title: "Latency", unit: "s", lines: { p50: latency(0.5), p95: latency(0.95), p99: latency(0.99) } },
    {
      title: "Cold starts",
      unit: "ops",
      lines: { [FUNCTION]: busiest("fission_function_cold_starts_total") },
    },
    { title: "Pods", unit: "short", lines: { [FUNCTION]: busiest("cladding_function_pod_seconds_total") } },
    {
      title: "The router's own errors, of all tenants",
      unit: "reqps",
      lines: { "{{reason}}": sum("reason", "fission_invocation_failures_total") },
    },
  ],
  "Tenants and keys": [
    {
      title: "Tenants",
      unit: "short",
      lines: {
        served: "max(cladding_tenants)",
        "{{reason}}": "count by (reason) (max by (tenant, reason) (cladding_tenants_not_ready))",
        "open windows": "max(cladding_open_windows)",
      },
    },
    {
      title: "Requests over budget",
      unit: "reqps",
      lines: {
        "{{tenant}} {{budget}}": sum(
          "tenant, budget",
          'cladding_requests_over_budget_total{tenant=~"$tenant"}',
        ),
      },
    },
    {
      title: "Refused signatures",
      unit: "reqps",
      lines: { "{{service}} {{reason}}": sum("service, reason", "cladding_auth_failures_total") },
    },
  ],
  "Secrets and archives": [
    { title: "Links", unit: "short", lines: { "{{state}}": "max by (state) (cladding_propagation_links)" } },
    {
      title: "Propagation lag",
      unit: "s",
      lines: { p95: quantile(0.95, "cladding_propagation_lag_seconds_bucket") },
    },
    { title: "Archives", unit: "bytes", lines: { "{{state}}": "max by (state) (cladding_archive_bytes)" } },
  ],
  Components: [
    {
      title: "CPU",
      unit: "short",
      lines: { "{{component}}": byComponent(rate("process_cpu_seconds_total")) },
    },
    {
      title: "Memory",
      unit: "bytes",
      lines: { "{{component}}": byComponent("process_resident_memory_bytes") },
    },
    { title: "Watches", unit: "short", lines: { "{{component}}": byComponent("cladding_watches") } },
  ],
};

const [ACROSS, WIDTH, HEIGHT] = [3, 8, 8];
const datasource = { type: "prometheus", uid: "${datasource}" };

function layOut() {
  let top = 0;
  return Object.entries(ROWS).flatMap(([title, panels]) => {
    const y = top;
    top += 1 + Math.ceil(panels.length / ACROSS) * HEIGHT;
    return [
      { type: "row", title, gridPos: { x: 0, y, w: ACROSS * WIDTH, h: 1 } },
      ...panels.map(({ title, unit, lines }, i) => ({
        type: "timeseries",
        title,
        datasource,
        gridPos: { x: (i % ACROSS) * WIDTH, y: y + 1 + Math.floor(i / ACROSS) * HEIGHT, w: WIDTH, h: HEIGHT },
        fieldConfig: { defaults: { unit, min: 0 }, overrides: [] },
        targets: Object.entries(lines).map(([legendFormat, expr], n) => ({
          refId: "ABC"[n],
          expr,
          legendFormat,
        })),
      })),
    ];
  });
}

export const dashboard = {
  uid: "cladding",
  title: "Cladding",
  schemaVersion: 39,
  refresh: "30s",
  time: { from: "now-3h", to: "now" },
  templating: {
    list: [
      { name: "datasource", type: "datasource", query: "prometheus" },
      {
        name: "tenant",
        type: "query",
        datasource,
        query: "label_values(fission_function_calls_total, function_namespace)",
        refresh: 2,
        multi: true,
        includeAll: true,
        allValue: ".*",
      },
    ],
  },
  panels: layOut().map((panel, i) => ({ id: i + 1, ...panel })),
};
